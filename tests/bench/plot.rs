//! Failover times as bars: the median, with a line out to the worst run.

use crate::contender::Contender;

const LEFT: f64 = 110.0;
const WIDTH: f64 = 520.0;
const ROW: usize = 24;

pub fn svg(bars: &[(&str, Contender, (f64, f64))]) -> String {
    let scale = WIDTH / bars.iter().map(|(.., (_, worst))| *worst).fold(1.0, f64::max);
    let mut body = String::new();
    let mut y = 22;
    let mut heading = "";
    body += "<text x='10' y='22'>From the fault until a client finds a master: median (bar) and worst (line)</text>\n";
    for &(title, contender, (median, worst)) in bars {
        if std::mem::replace(&mut heading, title) != title {
            y += ROW + 10;
            body += &format!("<text x='10' y='{y}' font-weight='bold'>{title}</text>\n");
        }
        y += ROW;
        let colour = if contender == Contender::Ours { "#1769aa" } else { "#9aa3ab" };
        let end = LEFT + worst * scale;
        body += &format!(
            "<text x='20' y='{y}'>{contender}</text><path d='M{LEFT} {}H{end:.1}' stroke='{colour}' stroke-width='2'/>\
             <rect x='{LEFT}' y='{}' width='{:.1}' height='16' fill='{colour}'/>\
             <text x='{:.1}' y='{y}'>{median:.0} ms</text>\n",
            y - 5,
            y - 13,
            median * scale,
            end + 6.0
        );
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{}' font-family='sans-serif' font-size='14'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        y + 16
    )
}
