//! Turns a plan and the scans' lists into a sparse network, and its flow into the next plan.

use super::costs::Costs;
use super::flow::{Arc, Network};
use super::nodes::{Cloud, Entry, NO_NODE, Nodes};
use super::scan::List;
use crate::base::cpu::{self, Progress};
use crate::transport::schedule::{COST_BITS, EPSILON_BITS, NOISE_BITS, mix, rounded_up};
use crate::{Real, Result};

/// Replaces the plan, if the new one has at most `room` entries, and the prices. Returns false at the work limit.
pub fn improve<T: Real>(
    costs: &Costs,
    clouds: &[Cloud<T>; 2],
    nodes: &mut [Nodes; 2],
    plan: &mut Vec<Entry>,
    lists: [Vec<List>; 2],
    epsilon: f64,
    room: usize,
) -> Result<bool> {
    let unit = epsilon / f64::from(1 << EPSILON_BITS);
    let network = build(costs, nodes, plan, lists, unit)?;
    // The flow is the peak of the solver's memory, and needs no coordinates.
    nodes.iter_mut().for_each(Nodes::free_axes);
    let is_done = follow_flow(network, nodes, plan, unit, room)?;
    nodes.iter_mut().zip(clouds).try_for_each(|(side, cloud)| side.restore_axes(cloud))?;
    Ok(is_done)
}

fn follow_flow(
    mut network: Network,
    nodes: &mut [Nodes; 2],
    plan: &mut Vec<Entry>,
    unit: f64,
    room: usize,
) -> Result<bool> {
    for bits in (0..=EPSILON_BITS).rev().step_by(2) {
        if !network.refine(bits)? {
            return Ok(false);
        }
        let entries = network.entries().count();
        if entries <= room {
            // The old plan is freed first.
            *plan = Vec::new();
            *plan = cpu::reserve(&[entries])?;
            plan.extend(network.entries());
            break;
        }
    }
    // Labels drift together. Measuring them from a typical one keeps the prices small.
    let origin = network.label(nodes[0].median());
    let change = |node| (network.label(node) - origin) as f64 * unit;
    for (side, first, sign) in [(0, 0, -1.0), (1, nodes[0].len(), 1.0)] {
        for node in 0..nodes[side].len() {
            nodes[side].prices[node] = rounded_up(nodes[side].prices[node] + sign * change(first + node));
        }
    }
    Ok(true)
}

/// A full arc may keep a negative slack. A scan mends those that its own side's nodes fill, and this the others.
pub fn mend_prices(costs: &Costs, nodes: &mut [Nodes; 2], plan: &[Entry], side: usize) {
    for entry in plan {
        let ends = [entry.source as usize, entry.target as usize];
        if entry.mass == nodes[side].mass(ends[side]) {
            let cost = costs.between(nodes, ends[0], ends[1]);
            nodes[side].prices[ends[side]] = rounded_up(-cost - nodes[1 - side].prices[ends[1 - side]]);
        }
    }
}

/// Turns the count at `at + 1` into the sum of those up to `at`, and returns the total. Using the entry as a cursor
/// then leaves the start of run `at + 1` there.
fn counts_to_cursors(counts: &mut [u32], first: u32) -> u32 {
    counts[1..].iter_mut().fold(first, |sum, count| sum + std::mem::replace(count, sum))
}

/// For each source, the targets that list it: the starts of the runs, and their contents.
fn transposed(lists: Vec<List>, sources: usize) -> Result<(Vec<u32>, Vec<u32>)> {
    let pairs = (0..).zip(&lists).flat_map(|(target, list)| {
        list.iter().filter(|&&source| source != NO_NODE).map(move |&source| (source as usize, target))
    });
    let mut starts = cpu::zeros::<u32>(&[sources + 1])?;
    pairs.clone().for_each(|(source, _)| starts[source + 1] += 1);
    let mut targets = cpu::zeros(&[counts_to_cursors(&mut starts, 0) as usize])?;
    pairs.for_each(|(source, target)| {
        targets[starts[source + 1] as usize] = target;
        starts[source + 1] += 1;
    });
    Ok((starts, targets))
}

/// The network's nodes are the sources and then the targets. An arc's cost is its slack, in steps of `unit`.
fn build(costs: &Costs, nodes: &[Nodes; 2], plan: &[Entry], lists: [Vec<List>; 2], unit: f64) -> Result<Network> {
    let ([sources, targets], [lists, target_lists]) = (nodes.each_ref().map(Nodes::len), lists);
    let (listed_starts, listed) = transposed(target_lists, sources)?;
    let most = plan.len() + lists.as_flattened().len() + listed.len();
    let (mut arcs, mut starts) = (cpu::reserve(&[2, most])?, cpu::zeros::<u32>(&[sources + targets + 1])?);
    let mut last_source = cpu::filled(&[targets], usize::MAX)?;
    let (mut entries, mut progress) = (plan.iter().peekable(), Progress::default());
    let (limit, arc_work) = ((1_u64 << COST_BITS) as f64, 20 + costs.further.map_or(0, |further| further.work()));
    for (source, list) in lists.iter().enumerate() {
        let mut add = |target: u32, flow| {
            let target = target as usize;
            if std::mem::replace(&mut last_source[target], source) != source {
                let slack = costs.between(nodes, source, target) + nodes[0].prices[source] + nodes[1].prices[target];
                let cost = (slack / unit).clamp(-limit, limit) as i64;
                let noise = i64::from(mix(source, target, 0) >> (32 - NOISE_BITS));
                let capacity = nodes[0].mass(source).min(nodes[1].mass(target));
                arcs.push(Arc::new(sources + target, cost + noise, capacity - flow, flow));
                starts[sources + target + 1] += 1;
            }
        };
        while let Some(entry) = entries.next_if(|entry| entry.source as usize == source) {
            add(entry.target, entry.mass);
        }
        list.iter().filter(|&&target| target != NO_NODE).for_each(|&target| add(target, 0));
        listed[listed_starts[source] as usize..listed_starts[source + 1] as usize].iter().for_each(|&to| add(to, 0));
        starts[source + 1] = arcs.len() as u32;
        progress.advance(arc_work * (starts[source + 1] - starts[source]) as usize)?;
    }
    drop((lists, listed));

    let forward = arcs.len();
    counts_to_cursors(&mut starts[sources..], forward as u32);
    arcs.resize(2 * forward, Arc::new(0, 0, 0, 0));
    let mut mates = cpu::zeros::<u32>(&[2, forward])?;
    for source in 0..sources {
        for at in starts[source] as usize..starts[source + 1] as usize {
            let (arc, mate) = (arcs[at], starts[arcs[at].head() + 1] as usize);
            starts[arc.head() + 1] += 1;
            let capacity = nodes[0].mass(source).min(nodes[1].mass(arc.head() - sources));
            arcs[mate] = Arc::new(source, -arc.cost(), capacity - arc.residual(), arc.residual());
            (mates[at], mates[mate]) = (mate as u32, at as u32);
        }
    }
    Network::new(sources, starts, arcs, mates)
}
