//! Which item to place next. This affects how soon the search ends, and never its verdict.
//!
//! Among the sections at the lowest height, it takes one that has often overflowed and has few
//! choices; there, the item that the current run ranks first. Only arithmetic that
//! IEEE 754 rounds exactly is used, so the choices are the same on every machine.

use super::model::Model;
use super::state::State;

/// How many times more an item appeals for each side on which it lines up with a wall.
const SNUGNESS: f64 = 9.0;

/// What is left to place in the current scope.
pub(super) struct Profile {
    /// (lowest offset, item), highest first.
    pub open: Vec<(i64, usize)>,
    /// For each section, the total size of those items and, if any, their lowest offset.
    pub loads: Vec<i64>,
    pub floors: Vec<i64>,
}

impl Profile {
    pub fn new(model: &Model) -> Self {
        Self { open: Vec::new(), loads: vec![0; model.sections], floors: vec![0; model.sections] }
    }
}

pub(super) struct Guide<'a> {
    model: &'a Model,
    section_blame: Vec<f64>,
    item_blame: Vec<f64>,
    ranks: Vec<f64>,
    ready: Vec<usize>,
    choices: Vec<u32>,
}

impl<'a> Guide<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self {
            model,
            section_blame: vec![0.0; model.sections],
            item_blame: vec![0.0; model.len()],
            ranks: vec![0.0; model.len()],
            ready: Vec::new(),
            choices: vec![0; model.sections],
        }
    }

    /// Ranks the items by area. In every other run, those that often overflowed move up.
    pub fn restart(&mut self, run: u64) {
        let most_blame = self.item_blame.iter().copied().fold(1.0, f64::max);
        for item in 0..self.model.len() {
            let area = self.model.spans[item].len() as f64 * self.model.sizes[item] as f64;
            let boost = 1.0 + self.item_blame[item] / most_blame;
            self.ranks[item] =
                if run % 2 == 1 { area } else { area * boost * boost * boost * boost };
        }
    }

    pub fn blame_item(&mut self, item: usize) {
        self.item_blame[item] += 1.0;
    }

    pub fn blame_section(&mut self, section: usize) {
        self.section_blame[section] += 1.0;
    }

    /// One of the lowest items, which are all grounded; or `None` if none is left.
    pub fn choose(&mut self, state: &State, profile: &Profile) -> Option<usize> {
        let (spans, height) = (&self.model.spans, profile.open.last()?.0);
        let lowest = profile.open.iter().rev().take_while(|&&(low, _)| low == height);
        self.ready.clear();
        self.ready.extend(lowest.map(|&(_, item)| item));
        let start = self.ready.iter().map(|&item| spans[item].start).min()?;
        let end = self.ready.iter().map(|&item| spans[item].end).max()?;
        self.choices[start..end].fill(0);
        for &item in &self.ready {
            self.choices[spans[item].clone()].iter_mut().for_each(|count| *count += 1);
        }
        let sections = (start..end).filter(|&section| self.choices[section] > 0);
        let room = self.model.ceiling - height;
        let section =
            best(sections, |section| self.urgency(section, room - profile.loads[section]))?;
        let there = self.ready.iter().copied().filter(|&item| spans[item].contains(&section));
        best(there, |item| self.appeal(item, state, profile))
    }

    fn urgency(&self, section: usize, slack: i64) -> f64 {
        let (choices, slack) = (f64::from(self.choices[section]), slack as f64);
        let share = slack / self.model.ceiling as f64;
        // With slack, leaving the section empty is one more choice.
        (self.section_blame[section] + 0.001) / (choices + slack.min(1.0) + share)
    }

    fn appeal(&self, item: usize, state: &State, profile: &Profile) -> f64 {
        let span = &self.model.spans[item];
        let mut appeal = self.ranks[item];
        for side in [span.start.wrapping_sub(1), span.end] {
            let wall =
                profile.loads.get(side).filter(|&&load| load > 0).map(|_| profile.floors[side]);
            if wall.is_none_or(|wall| wall > state.low[item]) {
                appeal *= SNUGNESS;
            }
        }
        appeal
    }
}

fn best(choices: impl Iterator<Item = usize>, score: impl Fn(usize) -> f64) -> Option<usize> {
    let scored = choices.map(|choice| (score(choice), choice));
    scored.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|best| best.1)
}
