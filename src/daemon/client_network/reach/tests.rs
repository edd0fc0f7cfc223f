use super::*;
use Reach::*;

const PEER: u8 = 2;
const ROUTER: u8 = 254;
const NEIGHBOUR: u8 = 77;

fn ip(last: u8) -> IpAddr {
    [192, 0, 2, last].into()
}

/// One node, with one peer that says what the test wants.
struct Site {
    survey: Survey,
    witnesses: Witnesses,
    peer: Member,
    peer_is_heard: bool,
    is_in_subnet: bool,
    loss_percent: u8,
    now: Time,
    answers: Vec<Answer>,
    asked: Vec<Question>,
    rng: fastrand::Rng,
}

impl Site {
    fn new(common: &[u8], neighbours: &[u8]) -> Site {
        let mut witnesses = Witnesses::default();
        witnesses.common = common.iter().copied().map(ip).collect();
        witnesses.neighbours = neighbours.iter().copied().map(ip).collect();
        let link = Some(ClientLink { mac: [PEER; 6], address: Some(ip(PEER)) });
        let peer = Member { id: ([198, 51, 100, PEER], 9427).into(), link, reach: Some(Members), heard_at: None };
        let (survey, now, answers, asked) = Default::default();
        let rng = fastrand::Rng::with_seed(1);
        Site {
            survey,
            witnesses,
            peer,
            peer_is_heard: true,
            is_in_subnet: true,
            loss_percent: 0,
            now,
            answers,
            asked,
            rng,
        }
    }

    fn round(&mut self, answering: &[u8]) -> Option<Reach> {
        self.now = self.now + self.survey.period();
        self.peer.heard_at = if self.peer_is_heard { Some(self.now) } else { self.peer.heard_at };
        self.survey.set_members([self.peer].into_iter(), true, |_| self.is_in_subnet);
        self.survey.take_answers(self.now, &std::mem::take(&mut self.answers), &self.witnesses);
        for question in self.survey.questions(&self.witnesses) {
            self.asked.push(question);
            let survives = (0..2).all(|_| self.rng.u8(..100) >= self.loss_percent);
            let host = answering.iter().find(|&&host| ip(host) == question.ip && survives);
            self.answers.extend(host.map(|&host| Answer { ip: ip(host), from: Mac([host; 6]) }));
        }
        self.survey.verdict()
    }

    fn run(&mut self, millis: u64, answering: &[u8]) -> Option<Reach> {
        let end = self.now + ms(millis);
        while self.now + self.survey.period() <= end {
            self.round(answering);
        }
        self.survey.verdict()
    }
}

#[test]
fn a_loss_is_reported_in_a_second_and_a_half_and_a_recovery_in_one() {
    for (left, expected) in [(&[][..], Some(Nobody)), (&[NEIGHBOUR], Some(OtherHosts)), (&[ROUTER, NEIGHBOUR], None)] {
        let mut site = Site::new(&[10, 11, 12, 13, 14, 15, 16, ROUTER], &[20, 21, 22, 23, 24, 25, 26, NEIGHBOUR]);
        site.run(3000, &[PEER]);
        assert_eq!(site.run(1499, left), Some(Members));
        assert_eq!(site.round(left), expected);
        assert_eq!(site.run(60_000, left), expected);
        assert_eq!(site.run(1000, &[PEER]), Some(Members));
    }
}

#[test]
fn a_fifth_of_all_packets_lost_for_hours_and_a_peer_that_restarts_change_nothing() {
    let mut site = Site::new(&[], &[]);
    site.run(3000, &[PEER]);
    site.loss_percent = 20;
    (site.peer.link, site.peer.reach) = (None, None);
    assert!((0..50_000).all(|_| site.round(&[PEER]) == Some(Members)));
}

#[test]
fn reaching_less_than_a_peer_is_reported_only_where_it_shows_a_fault() {
    type Hosts = &'static [u8];
    // The peer has answered, is in the subnet, and says; the common witnesses, the neighbours, and who answers now.
    type Case = (bool, bool, Reach, Hosts, Hosts, Hosts, Option<Reach>);
    let cases: [Case; 10] = [
        (true, true, Members, &[], &[], &[], Some(Nobody)),
        (true, false, Members, &[ROUTER], &[], &[ROUTER], None),
        (true, true, OtherHosts, &[], &[NEIGHBOUR], &[], Some(Nobody)),
        (true, true, OtherHosts, &[], &[], &[], None),
        (false, true, OtherHosts, &[ROUTER], &[], &[], Some(Nobody)),
        (false, true, OtherHosts, &[], &[NEIGHBOUR], &[], None),
        (false, true, Members, &[ROUTER], &[], &[ROUTER], None),
        (false, false, Members, &[ROUTER], &[], &[], None),
        (false, true, Nobody, &[ROUTER], &[], &[ROUTER], Some(OtherHosts)),
        (false, true, Nobody, &[], &[NEIGHBOUR], &[NEIGHBOUR], Some(Nobody)),
    ];
    for case @ (has_answered, is_in_subnet, says, common, neighbours, answering, expected) in cases {
        let mut site = Site::new(common, neighbours);
        (site.is_in_subnet, site.peer.reach) = (is_in_subnet, Some(says));
        site.run(3000, if has_answered { &[PEER] } else { &[] });
        assert_eq!(site.run(5000, answering), expected, "{case:?}");
    }
}

#[test]
fn what_a_peer_said_before_the_loss_does_not_count() {
    let mut site = Site::new(&[], &[]);
    site.run(3000, &[PEER]);
    site.peer_is_heard = false;
    assert_eq!(site.run(2000, &[]), None);
    site.peer_is_heard = true;
    assert_eq!(site.round(&[]), Some(Nobody));
}

#[test]
fn a_lasting_state_costs_few_questions_and_fewer_broadcasts() {
    for (answering, questions, broadcasts) in [(&[PEER][..], 20, 0), (&[ROUTER], 40, 0), (&[], 40, 20)] {
        let mut site = Site::new(&[10, 11, ROUTER], &[NEIGHBOUR]);
        site.run(5000, answering);
        site.asked.clear();
        site.run(10_000, answering);
        let to_all = site.asked.iter().filter(|question| question.to.is_none()).count();
        assert_eq!((site.asked.len(), to_all), (questions, broadcasts), "{answering:?}");
    }
}
