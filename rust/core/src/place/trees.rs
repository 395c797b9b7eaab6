//! Augmenting paths between two forests, after Boykov and Kolmogorov.
//!
//! One forest grows from the variables with excess, and one from those with room in the sink. Where
//! they touch, flow passes, and the trees that it breaks are mended rather than grown again. That is
//! quick while paths are short, which they mostly are.

use std::collections::VecDeque;

use super::min_cut::Network;
use crate::budget::Budget;
use crate::{NONE, Result};

const ROOT: u32 = NONE - 1;

#[derive(Clone, Copy)]
struct Place {
    /// The arc to its parent, `ROOT`, or `NONE` for an orphan.
    up: u32,
    /// The number of the last augmentation after which `depth` was right.
    checked: u32,
    depth: u32,
    /// 1 in the forest of excess, -1 in that of the sink, and 0 in neither.
    side: i8,
    is_queued: bool,
}

struct Forests<'a> {
    network: &'a mut Network,
    places: Vec<Place>,
    queue: VecDeque<u32>,
    orphans: VecDeque<u32>,
    now: u32,
    steps: usize,
}

/// Passes flow until no path is left, or until it looks like needing more than `steps`.
pub(super) fn augment(network: &mut Network, steps: usize, budget: &mut Budget) -> Result<()> {
    let place = |&excess: &f64| {
        let side = i8::from(excess > 0.0) - i8::from(excess < 0.0);
        Place { up: ROOT, checked: 0, depth: 0, side, is_queued: true }
    };
    let places = network.excess.iter().map(place).collect();
    let (queue, orphans) = (VecDeque::new(), VecDeque::new());
    let mut forests = Forests { network, places, queue, orphans, now: 0, steps: 0 };
    let (mut until, each) = (budget.left().saturating_sub(steps / 8), steps / forests.places.len());
    // What one variable stirs up is settled before the next has its turn, so it is still in cache.
    for first in 0..forests.places.len() as u32 {
        until = until.saturating_sub(each * 7 / 8);
        forests.queue.push_back(first);
        while let Some(at) = forests.queue.pop_front() {
            while let Some(bridge) = forests.grow(at) {
                forests.pass(bridge);
                while let Some(orphan) = forests.orphans.pop_front() {
                    forests.adopt(orphan);
                }
                budget.spend(std::mem::take(&mut forests.steps))?;
                if budget.left() <= until {
                    return Ok(());
                }
            }
            forests.places[at as usize].is_queued = false;
        }
    }
    budget.spend(forests.steps)
}

impl Forests<'_> {
    /// The arc, or its reverse, that flow takes if its head hangs from its tail on this side.
    #[inline]
    fn along(&self, arc: u32, side: i8) -> u32 {
        if side > 0 { arc } else { self.network.arcs[arc as usize].reverse }
    }

    #[inline]
    fn is_open(&self, arc: u32, side: i8) -> bool {
        self.network.arcs[self.along(arc, side) as usize].room > 0.0
    }

    fn wake(&mut self, at: u32) {
        if !std::mem::replace(&mut self.places[at as usize].is_queued, true) {
            self.queue.push_back(at);
        }
    }

    /// Takes in free neighbours, until it finds an arc from the forest of excess to the other.
    fn grow(&mut self, at: u32) -> Option<u32> {
        let Place { side, checked, depth, .. } = self.places[at as usize];
        for arc in self.network.row(at).take_while(|_| side != 0) {
            self.steps += 1;
            let (head, up) = self.network.ends(arc);
            let other = self.places[head as usize];
            if other.side != side && self.is_open(arc, side) {
                if other.side != 0 {
                    return Some(self.along(arc, side));
                }
                self.places[head as usize] = Place { up, checked, depth: depth + 1, side, ..other };
                self.wake(head);
            }
        }
        None
    }

    /// Passes all that fits from one root to another, and cuts the trees where that fills an arc.
    fn pass(&mut self, bridge: u32) {
        let (head, reverse) = self.network.ends(bridge);
        let halves = [(self.network.ends(reverse).0, 1), (head, -1)];
        let mut amount = self.network.arcs[bridge as usize].room;
        for (mut at, side) in halves {
            while let up @ ..ROOT = self.places[at as usize].up {
                amount = amount.min(self.network.arcs[self.along(up, -side) as usize].room);
                (at, self.steps) = (self.network.ends(up).0, self.steps + 2);
            }
            amount = amount.min(self.network.excess[at as usize].abs());
        }
        self.network.push(bridge, amount);
        self.now += 1;
        for (mut at, side) in halves {
            while let up @ ..ROOT = self.places[at as usize].up {
                if self.network.push(self.along(up, -side), amount) == 0.0 {
                    self.orphan(at);
                }
                at = self.network.ends(up).0;
            }
            self.network.excess[at as usize] -= f64::from(side) * amount;
            if self.network.excess[at as usize] == 0.0 {
                self.orphan(at);
            }
        }
    }

    fn orphan(&mut self, at: u32) {
        self.places[at as usize].up = NONE;
        self.orphans.push_back(at);
    }

    /// Hangs an orphan from the neighbour that is nearest to a root, or else lets it go.
    fn adopt(&mut self, at: u32) {
        let (side, mut best) = (self.places[at as usize].side, (NONE, NONE));
        for arc in self.network.row(at) {
            self.steps += 1;
            let head = self.network.ends(arc).0;
            if self.places[head as usize].side == side && self.is_open(arc, -side) {
                best = best.min((self.depth(head), arc));
            }
        }
        let place = &mut self.places[at as usize];
        if best.0 != NONE {
            (place.depth, place.up, place.checked) = (best.0 + 1, best.1, self.now);
            return;
        }
        place.side = 0;
        for arc in self.network.row(at) {
            let (head, reverse) = self.network.ends(arc);
            if self.places[head as usize].side == side {
                if self.is_open(arc, -side) {
                    self.wake(head);
                }
                if self.places[head as usize].up == reverse {
                    self.orphan(head);
                }
            }
        }
    }

    /// The distance to its root, or `NONE` if it hangs from an orphan.
    fn depth(&mut self, from: u32) -> u32 {
        let (mut at, mut climbed) = (from, 0);
        let depth = loop {
            match self.places[at as usize] {
                Place { up: NONE, .. } => return NONE,
                Place { up: ROOT, .. } => break climbed,
                Place { checked, depth, .. } if checked == self.now => break climbed + depth,
                Place { up, .. } => at = self.network.ends(up).0,
            }
            (climbed, self.steps) = (climbed + 1, self.steps + 1);
        };
        at = from;
        for step in 0..climbed {
            let place = &mut self.places[at as usize];
            (place.checked, place.depth) = (self.now, depth - step);
            at = self.network.ends(place.up).0;
        }
        depth
    }
}
