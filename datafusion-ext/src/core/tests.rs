//! The scheduler's rules, without a query.

use std::time::Duration;

use super::*;
use crate::layout::{Group, Sequence};
use crate::memory::Grant;
use crate::policy::{MIB, Policy, Situation};

const FILE: FileId = FileId(1);
const SIZE: u64 = 1 << 40;

pub(super) fn conditions(memory: u64) -> Conditions {
    Conditions {
        now: Instant::now(),
        situation: Situation {
            budget: memory,
            memory,
            max_request_size: 8 * MIB,
            latency: Duration::from_millis(50),
            bandwidth: 90e6,
            is_store_fast: false,
        },
        grant: Grant {
            ceiling: memory,
            max_memory: memory,
            others: 0,
            operators: 0,
            active_scans: 1,
        },
        link: 1e9,
        worth_splitting: 0,
        requests: 64,
        unclaimed_files: 0,
        has_many_readers: true,
    }
}

fn group(index: u64) -> Range<u64> {
    index * MIB..(index + 1) * MIB
}

/// Row groups of one MiB.
fn plan(groups: usize) -> Plan {
    let group = |index| {
        let sequence = Sequence {
            ranges: vec![group(index as u64)],
            ..Sequence::default()
        };
        let group = Group {
            index,
            selection: None,
            fully_matched: false,
            is_streamed: false,
            bytes: MIB,
        };
        (group, vec![sequence])
    };
    Plan {
        groups: (0..groups).map(group).collect(),
        footer_bytes: 0,
        stored_bytes: 0,
        has_limit: false,
        has_row_filter: false,
        has_dynamic_filter: false,
    }
}

fn scheduler(policy: Policy, read_hint: ReadHint) -> Scheduler {
    let partition = Partition {
        read_hint,
        has_limit: false,
        siblings: 1,
        bytes: 0,
        files: 100,
    };
    Scheduler::new(policy.strategy().unwrap(), partition)
}

/// A scan at the start of a file of 200 row groups.
fn decoding(policy: Policy, read_hint: ReadHint, conditions: &Conditions) -> Scheduler {
    let mut scheduler = scheduler(policy, read_hint);
    scheduler.handle(FILE, Event::Opened(SIZE), conditions);
    scheduler.handle(FILE, Event::Planned(plan(200)), conditions);
    scheduler
}

fn demand(scheduler: &mut Scheduler, index: u64, conditions: &Conditions) -> Vec<Action> {
    scheduler.handle(FILE, Event::Demand(vec![group(index)]), conditions)
}

fn calls(actions: &[Action]) -> Vec<&Call> {
    let calls = actions.iter().filter_map(|action| match action {
        Action::Send(_, call) => Some(call),
        _ => None,
    });
    calls.collect()
}

fn pieces(actions: &[Action]) -> impl Iterator<Item = &Piece> {
    calls(actions).into_iter().flat_map(|call| &call.pieces)
}

fn bytes_ahead(actions: &[Action]) -> u64 {
    pieces(actions).map(|piece| piece.held).sum()
}

#[test]
fn what_the_decoder_needs_is_sent_without_any_memory() {
    let conditions = conditions(0);
    for policy in &Policy::ALL[1..] {
        let mut scheduler = decoding(*policy, ReadHint::All, &conditions);
        let actions = demand(&mut scheduler, 0, &conditions);
        let sent: Vec<_> = pieces(&actions)
            .map(|p| (p.range.clone(), p.held))
            .collect();
        assert_eq!(sent, [(group(0), 0)], "{policy}");
    }
}

#[test]
fn read_ahead_stays_within_the_grant() {
    let mut conditions = conditions(64 * MIB);
    conditions.grant.others = 54 * MIB;
    for policy in [Policy::Batched, Policy::Adaptive] {
        let mut scheduler = decoding(policy, ReadHint::All, &conditions);
        let actions = demand(&mut scheduler, 0, &conditions);
        assert!(
            (8 * MIB..=10 * MIB).contains(&bytes_ahead(&actions)),
            "{policy}"
        );
        assert!(actions.iter().any(|a| matches!(a, Action::ShortOfMemory)));
    }
}

#[test]
fn bytes_that_were_read_ahead_are_not_requested_again() {
    let conditions = conditions(16 * MIB);
    let mut scheduler = decoding(Policy::Adaptive, ReadHint::All, &conditions);
    let mut sent = vec![];
    for index in 0..200 {
        let actions = demand(&mut scheduler, index, &conditions);
        sent.extend(pieces(&actions).map(|piece| piece.range.clone()));
    }
    assert!(sent.is_sorted_by(|a, b| a.end == b.start));
    assert_eq!((sent[0].start, sent[sent.len() - 1].end), (0, 200 * MIB));
    assert_eq!(scheduler.held(), 0);
}

#[test]
fn a_scan_that_may_stop_early_starts_with_less() {
    let conditions = conditions(128 * MIB);
    let [whole, partial] = [ReadHint::All, ReadHint::Partial].map(|read_hint| {
        let mut scheduler = decoding(Policy::Adaptive, read_hint, &conditions);
        bytes_ahead(&demand(&mut scheduler, 0, &conditions))
    });
    assert!(partial > 0 && whole > 3 * partial, "{whole} and {partial}");
}

#[test]
fn a_fast_store_or_a_single_reader_is_read_as_stock_does() {
    let (mut fast, mut single) = (conditions(128 * MIB), conditions(128 * MIB));
    (fast.situation.is_store_fast, single.has_many_readers) = (true, false);
    for conditions in [fast, single] {
        let mut scheduler = decoding(Policy::Adaptive, ReadHint::All, &conditions);
        let actions = demand(&mut scheduler, 0, &conditions);
        assert!(
            matches!(actions[..], [Action::ReadDirectly(_)]),
            "{actions:?}"
        );
    }
}

#[test]
fn a_pruned_row_group_is_cancelled() {
    let conditions = conditions(8 * MIB);
    let mut scheduler = decoding(Policy::Adaptive, ReadHint::All, &conditions);
    demand(&mut scheduler, 0, &conditions);
    let actions = scheduler.handle(FILE, Event::RowGroupPruned(2), &conditions);
    assert!(matches!(actions[..], [Action::Cancel(id, MIB)] if id.start == 2 * MIB));
}

#[test]
fn evicted_or_refused_bytes_are_fetched_again() {
    let conditions = conditions(8 * MIB);
    for is_evicted in [true, false] {
        let mut scheduler = decoding(Policy::Adaptive, ReadHint::All, &conditions);
        let actions = demand(&mut scheduler, 0, &conditions);
        let ahead: Vec<_> = pieces(&actions).skip(1).map(|piece| piece.id).collect();
        let cancelled = match is_evicted {
            true => scheduler.evict(),
            false => scheduler.handle(
                FILE,
                Event::Refused(ahead.clone(), Refusal::Scans),
                &conditions,
            ),
        };
        assert_eq!((cancelled.len(), scheduler.held()), (ahead.len(), 0));
        let actions = demand(&mut scheduler, 1, &conditions);
        assert_eq!(pieces(&actions).next().unwrap().range, group(1));
        assert!(bytes_ahead(&actions) > 0);
    }
}

#[test]
fn a_background_call_waits_for_the_last_and_for_half_of_the_budget() {
    let conditions = conditions(8 * MIB);
    let mut scheduler = decoding(Policy::Pipelined, ReadHint::All, &conditions);
    let mut calls_at = vec![];
    for index in 0..10 {
        demand(&mut scheduler, index, &conditions);
        let actions = scheduler.handle(FILE, Event::Served(MIB), &conditions);
        calls_at.extend(calls(&actions).iter().map(|_| index));
        let arrived = pieces(&actions).map(|piece| piece.id).collect();
        scheduler.handle(FILE, Event::Arrived(arrived), &conditions);
    }
    assert_eq!(calls_at, [0, 4, 8]);
}

/// Claims files of one MiB for as long as the scheduler asks for more.
fn claims(scheduler: &mut Scheduler, conditions: &Conditions) -> usize {
    let (mut actions, mut claimed) = (scheduler.start(conditions), 0);
    while matches!(actions[..], [Action::OpenNext]) {
        claimed += 1;
        actions = scheduler.handle(FileId(claimed), Event::Claimed(MIB), conditions);
    }
    claimed
}

#[test]
fn files_are_opened_early_as_far_as_the_window_and_the_policy_allow() {
    let mut conditions = conditions(128 * MIB);
    conditions.unclaimed_files = 100;
    let claims = |policy, read_hint| claims(&mut scheduler(policy, read_hint), &conditions);
    assert_eq!(claims(Policy::Adaptive, ReadHint::All), 12);
    assert_eq!(claims(Policy::Adaptive, ReadHint::Unknown), 8);
    assert_eq!(claims(Policy::Adaptive, ReadHint::TopK), 1);
    assert_eq!(claims(Policy::Streaming, ReadHint::All), 0);
}

#[test]
fn a_partition_that_has_all_the_row_groups_reads_for_its_siblings() {
    let conditions = conditions(1024 * MIB);
    let first_window = |assigned| {
        let partition = Partition {
            read_hint: ReadHint::All,
            has_limit: false,
            siblings: 4,
            files: 1,
            bytes: assigned * MIB,
        };
        let mut scheduler = Scheduler::new(Policy::Adaptive.strategy().unwrap(), partition);
        let plan = Plan {
            stored_bytes: 200 * MIB,
            ..plan(200)
        };
        scheduler.handle(FILE, Event::Opened(SIZE), &conditions);
        scheduler.handle(FILE, Event::Planned(plan), &conditions);
        let actions = demand(&mut scheduler, 0, &conditions);
        (bytes_ahead(&actions) / MIB, calls(&actions).len() - 1)
    };
    assert_eq!([200, 50].map(first_window), [(12, 12), (48, 48)]);
}

#[test]
fn a_probe_side_reads_on_as_its_first_window_arrives_if_the_link_is_quick() {
    let windows = [1e9, 30e6].map(|link| {
        let conditions = Conditions {
            link,
            ..conditions(1024 * MIB)
        };
        let mut scheduler = scheduler(Policy::Adaptive, ReadHint::JoinProbe);
        scheduler.handle(FILE, Event::Claimed(SIZE), &conditions);
        scheduler.handle(FILE, Event::Previewed(plan(200)), &conditions);
        let mut actions = scheduler.handle(FILE, Event::PreviewEnded, &conditions);
        [(); 3].map(|()| {
            let (sent, ids) = (bytes_ahead(&actions), pieces(&actions).map(|p| p.id));
            actions = scheduler.handle(FILE, Event::Arrived(ids.collect()), &conditions);
            sent / MIB
        })
    });
    assert_eq!(windows, [[24, 24, 0], [11, 0, 0]]);
}
