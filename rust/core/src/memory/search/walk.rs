//! The loop of the search: infer, then place an item or jump back.

use std::cmp::Reverse;
use std::ops::Range;

use super::guide::{Guide, Profile};
use super::model::Model;
use super::state::State;
use crate::Result;
use crate::budget::Budget;

/// Dead ends in the shortest run between two restarts.
const SHORTEST_RUN: u64 = 100;

pub(super) enum Outcome {
    /// The offset of each item, in bytes.
    Fits(Vec<u64>),
    Impossible,
    Unknown,
}

pub(super) fn search(model: &Model, budget: &mut Budget) -> Result<Outcome> {
    let (mut state, mut guide) = (State::new(model), Guide::new(model));
    let mut profile = Profile::new(model);
    let mut run = 0;
    loop {
        run += 1;
        state.restart();
        guide.restart(run);
        // Nested ranges of items. The last is being solved, and shares no neighbour with the rest.
        let mut scopes = Vec::from_iter(Some(0..model.len()));
        let mut dead_ends_left = SHORTEST_RUN * luby(run);
        while dead_ends_left > 0 {
            budget.spend(std::mem::take(&mut state.steps))?;
            if budget.left() == 0 {
                return Ok(Outcome::Unknown);
            }
            let Some(scope) = scopes.last().cloned() else {
                let offsets = state.low.iter().map(|&low| low as u64 * model.unit);
                return Ok(Outcome::Fits(offsets.collect()));
            };
            if !infer(model, &mut state, scope.clone(), &mut profile, &mut guide) {
                dead_ends_left -= 1;
                let Some(scope) = state.jump_back() else { return Ok(Outcome::Impossible) };
                scopes.retain(|outer| outer.start <= scope.start && scope.end <= outer.end);
                enter(&mut scopes, scope);
            } else if let Some(item) = guide.choose(&state, &profile) {
                let part = part_around(item, model, &state, scope);
                enter(&mut scopes, part.clone());
                state.place(item, part);
            } else {
                scopes.pop();
            }
        }
    }
}

fn enter(scopes: &mut Vec<Range<usize>>, scope: Range<usize>) {
    if scopes.last() != Some(&scope) {
        scopes.push(scope);
    }
}

/// 1, 1, 2, 1, 1, 2, 4, ...: the runs grow without bound, which keeps the search complete.
fn luby(mut run: u64) -> u64 {
    while !(run + 1).is_power_of_two() {
        run -= (1 << run.ilog2()) - 1;
    }
    run.div_ceil(2)
}

/// The part of `scope` that unplaced items join to `item`, or all of it if that saves little.
fn part_around(item: usize, model: &Model, state: &State, scope: Range<usize>) -> Range<usize> {
    let mut part = scope.start..scope.start;
    for other in scope.clone().filter(|&other| !state.placed[other]) {
        if other >= part.end {
            if other > item {
                break;
            }
            part.start = other;
        }
        part.end = part.end.max(model.reach[other].min(scope.end));
    }
    if 4 * part.len() > 3 * scope.len() { scope } else { part }
}

/// Raises the bounds and fills in `profile`. Returns false, with the blame noted, at a dead end.
fn infer(
    model: &Model,
    state: &mut State,
    scope: Range<usize>,
    profile: &mut Profile,
    guide: &mut Guide,
) -> bool {
    state.steps += 8 * scope.len();
    if !scope.clone().all(|item| state.placed[item] || state.find_support(item)) {
        return false;
    }
    let Profile { open, loads, floors } = profile;
    open.clear();
    open.extend(scope.filter(|&item| !state.placed[item]).map(|item| (state.low[item], item)));
    let Some(&(_, first)) = open.first() else { return true };
    let end = open.iter().map(|&(_, item)| model.spans[item].end).fold(0, usize::max);
    let start = model.spans[first].start;
    // One more on each side, where the guide looks for walls.
    loads[start.saturating_sub(1)..model.sections.min(end + 1)].fill(0);
    // In each section, the items that lie above any height must fit between it and the ceiling.
    open.sort_unstable_by_key(|&(low, item)| Reverse((low, item)));
    for (seen, &(low, item)) in open.iter().enumerate() {
        if low > model.highest[item] {
            state.blame_height(item, model.highest[item] + 1);
            return false;
        }
        let (span, size, room) =
            (model.spans[item].clone(), model.sizes[item], model.ceiling - low);
        state.steps += span.len();
        // Gathering sign bits, unlike comparing, is vectorised on every processor.
        let mut signs = 0;
        for load in &mut loads[span.clone()] {
            *load += size;
            signs |= room - *load;
        }
        floors[span.clone()].fill(low);
        if signs < 0 {
            let section = span.max_by_key(|&section| loads[section]).unwrap_or(0);
            let stacked = open[..=seen].iter().map(|&(_, item)| item);
            for item in stacked.filter(|&item| model.spans[item].contains(&section)) {
                state.blame_height(item, model.ceiling - loads[section] + 1);
                guide.blame_item(item);
            }
            guide.blame_section(section);
            return false;
        }
    }
    true
}
