use super::*;
use crate::node::{Cause, Takeover};
use crate::time::{Time, ms};
use crate::wire::failovers::{Ids, Mended};

fn node(last: u8) -> NodeId {
    ([192, 0, 2, last], 9427).into()
}

fn timeline(term: u64) -> Timeline {
    Timeline { term, tag: 7 }
}

/// Node `leader` takes over from the master of `before`. The clock runs backwards.
fn after(before: &History, term: u64, leader: u8) -> History {
    let takeover = Takeover { from: before.leader(), ..Takeover::new(node(leader), Cause::Failback, 9000 - term) };
    History { served: true, ..before.fork(timeline(term), before.timeline, 1, takeover) }
}

fn called(prefix: &str) -> impl Fn(NodeId) -> (NameSource, String) {
    move |id| (NameSource::Node, format!("{prefix}{}", id.ip().to_string().rsplit('.').next().unwrap()))
}

fn listed(id: NodeId) -> (NameSource, String) {
    (NameSource::MemberList, id.ip().to_string())
}

fn seen(terms: impl IntoIterator<Item = u64>) -> Failovers {
    let mut failovers = Failovers::default();
    for term in terms {
        failovers.observe(&after(&History::default(), term, 1), Witness::Follows, called("n"));
    }
    failovers
}

fn terms(failovers: &Failovers) -> Vec<u64> {
    failovers.records().map(|record| record.term).collect()
}

fn saved(changes: u64) -> Saved {
    Saved { count: Count::AtLeast, changes, node: "n1".into(), file: format!("/lost/{changes}") }
}

/// Each hears the other's hello. Returns how many notes followed from that.
fn meet(second: u64, nodes: &mut [(Failovers, Exchange); 2]) -> usize {
    let mut queue = Vec::from([0, 1].map(|from| (from, nodes[from].0.digests())));
    let mut count = 0;
    while let Some((from, note)) = queue.pop() {
        let (own, exchange) = &mut nodes[1 - from];
        let answers = exchange.receive(Time::ZERO + ms(second * 1000), node(from as u8), note, own);
        count += answers.len();
        queue.extend(answers.into_iter().map(|answer| (1 - from, answer)));
    }
    count
}

#[test]
fn a_new_timeline_of_the_same_master_is_no_change_of_master() {
    let second = after(&after(&History::default(), 1, 1), 2, 2);
    let branched = History { takeover: second.takeover, ..after(&second, 4, 2) };
    let mut failovers = seen([1]);
    for history in [second, branched] {
        failovers.observe(&history, Witness::Follows, called("n"));
        assert_eq!(terms(&failovers), [1, 2]);
        assert_eq!(failovers.records().last().unwrap().from.as_ref().unwrap().name, "n1");
    }
}

#[test]
fn a_promotion_that_never_served_is_no_change_of_master() {
    let mut failovers = Failovers::default();
    failovers.observe(&History { served: false, ..after(&History::default(), 1, 1) }, Witness::IsMaster, listed);
    assert!(failovers.take_unstored().is_none());
}

#[test]
fn any_order_of_merging_gives_the_same_last_hundred() {
    let mut records: Vec<_> = seen(1..=60).records().chain(seen(50..=130).records()).cloned().collect();
    let last = records[records.len() - 1].clone();
    records.extend((1..=5).map(|changes| Record { saved: vec![saved(changes)], ..last.clone() }));
    records.push(Record { lost: 4, outage_ms: Some(30), cause: Cause::Switchover.into(), ..last });
    let mut rng = fastrand::Rng::with_seed(1);
    let digests: Vec<_> = (0..5)
        .map(|_| {
            rng.shuffle(&mut records);
            let merged = Failovers::restored(HistoryFile { records: records.clone(), ..HistoryFile::default() });
            assert_eq!(terms(&merged), Vec::from_iter(31..=130));
            let last = merged.records().last().unwrap();
            assert_eq!((last.lost, last.outage_ms, last.cause.into()), (4, Some(30), Cause::Failback));
            assert_eq!(last.saved, [5, 4, 3].map(saved));
            merged.digest(Scope::Whole)
        })
        .collect();
    assert!(digests.iter().all(|digest| *digest == digests[0]));
}

#[test]
fn a_master_at_work_comes_last_though_the_terms_start_again() {
    let mut failovers = seen([8, 9, 1, 2]);
    failovers.observe(&after(&History::default(), 5, 1), Witness::Remembers, listed);
    assert_eq!(terms(&failovers), [5, 8, 9, 1, 2]);
}

#[test]
fn a_name_is_the_one_that_the_node_had_at_the_time() {
    let first = after(&History::default(), 1, 1);
    let second = after(&first, 2, 2);
    let names = |failovers: &Failovers| {
        let last = failovers.records().last().unwrap();
        (last.from.as_ref().unwrap().name.clone(), last.to.name.clone())
    };
    let mut master = Failovers::default();
    master.observe(&second, Witness::IsMaster, called("old"));
    let mut rebuilt = Failovers::default();
    rebuilt.observe(&second, Witness::Remembers, listed);
    assert_eq!(names(&rebuilt), ("192.0.2.1".into(), "192.0.2.2".into()));
    rebuilt.observe(&second, Witness::Follows, called("renamed"));
    rebuilt.observe(&second, Witness::Follows, called("yet-another"));
    assert_eq!(names(&rebuilt), ("renamed1".into(), "renamed2".into()));
    rebuilt.merge(master.records().last().unwrap().clone());
    assert_eq!(names(&rebuilt), ("old1".into(), "old2".into()));

    // A state file from 0.1.0 doesn't say whom the master followed.
    let mut follower = Failovers::default();
    follower.observe(&first, Witness::Follows, called("n"));
    let takeover = second.takeover.map(|takeover| Takeover { from: None, ..takeover });
    follower.observe(&History { takeover, ..second }, Witness::Follows, listed);
    assert_eq!(names(&follower).0, "n1");
}

#[test]
fn saved_changes_belong_to_the_first_master_that_lacked_them_and_wait_for_its_record() {
    let first = after(&History::default(), 1, 1);
    let failed = History { served: false, ..after(&first, 2, 2) };
    let history = after(&after(&failed, 3, 3), 4, 2);
    assert_eq!([1, 3, 9].map(|copy| successor_of(&history, timeline(copy)).term), [3, 4, 4]);

    let mut failovers = seen([1, 4]);
    failovers.add_saved(timeline(3), Saved { file: format!("/{}/1.txt", "é".repeat(200)), ..saved(5) });
    failovers.merge(seen([3]).records().next().unwrap().clone());
    assert_eq!(failovers.records().map(|record| record.saved.len()).collect::<Vec<_>>(), [0, 1, 0]);
    assert_eq!(failovers.find(timeline(3)).unwrap().saved[0].file, format!("...{}/1.txt", "é".repeat(85)));
}

#[test]
fn two_nodes_catch_up_in_batches_and_then_send_nothing() {
    let mut nodes = [seen(1..=100), seen([3, 101])].map(|failovers| (failovers, Exchange::default()));
    assert_eq!(meet(0, &mut nodes), 2 + exchange::MAX_BATCH + 1);
    assert_eq!(meet(0, &mut nodes), 0, "it is too soon");
    assert_eq!(nodes[1].1.agrees(Time::ZERO, &nodes[1].0), Some(false));
    meet(1, &mut nodes);
    meet(2, &mut nodes);
    assert_eq!(meet(3, &mut nodes), 0);
    for (failovers, exchange) in &nodes {
        assert_eq!(terms(failovers), Vec::from_iter(2..=101));
        assert_eq!([3000, 6000].map(|at| exchange.agrees(Time::ZERO + ms(at), failovers)), [Some(true), None]);
    }
}

#[test]
fn saved_changes_count_as_lost_only_if_the_master_is_known_to_lack_them() {
    let cases = [(30, true, Count::Exact), (30, false, Count::AtLeast), (0, true, Count::Unsure)];
    for (shared, has_served_copy, count) in cases {
        assert_eq!(count_of_saved(shared, has_served_copy), count);
    }
}

#[test]
fn only_news_is_stored_and_an_oversized_record_is_none() {
    let mut failovers = seen(2..=101);
    let mut record = failovers.take_unstored().unwrap().records.pop().unwrap();
    failovers.merge(record.clone());
    failovers.merge(Record { term: 1, ..record.clone() });
    record.to.name = "x".repeat(65);
    failovers.merge(Record { term: 200, ..record });
    assert!(failovers.take_unstored().is_none());
}

#[test]
fn aftermaths_merge_between_nodes_and_are_no_difference_to_a_release_without_them() {
    let of = |node: &str, files| {
        let mended = vec![Mended { files, node: node.into(), list: "/list".into() }];
        Aftermath { term: 2, tag: 7, mended, ..Aftermath::default() }
    };
    let ids = Some(Ids { inodes: 5, sessions: 1 });
    let mut nodes = [seen([1, 2]), seen([1])].map(|failovers| (failovers, Exchange::default()));
    nodes[0].0.add_aftermath(Aftermath { skipped: ids, ..of("new", 1) });
    nodes[0].0.add_aftermath(of("new", 9));
    nodes[1].0.add_aftermath(Aftermath { used: ids, ..of("old", 4) });
    meet(0, &mut nodes);
    meet(1, &mut nodes);
    assert_eq!(meet(2, &mut nodes), 0);
    let mended = [of("new", 9).mended, of("old", 4).mended].concat();
    let whole = Aftermath { term: 2, tag: 7, skipped: ids, used: ids, mended, admitted_ms: None };
    for (failovers, exchange) in &mut nodes {
        assert_eq!(Failovers::restored(failovers.take_unstored().unwrap()).aftermath(timeline(2)), Some(&whole));
        let older = HistoryNote::Digest(seen([1, 2]).digest(Scope::Records));
        assert_eq!(exchange.receive(Time::ZERO + ms(9000), node(9), older, failovers), []);
        assert_eq!(exchange.agrees(Time::ZERO + ms(9000), failovers), Some(true));
    }
}
