//! A choice between *keep* and *switch* for many variables at once, by a minimum cut.
//!
//! Augmenting paths pass the flow that has a short way to go. Any rest is pushed in waves, which run
//! downhill from the highest label. So excess gathers as it goes, and a long chain costs one sweep
//! where augmenting paths would cost one each.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use super::trees;
use crate::budget::Budget;
use crate::{NONE, Result};

/// The work that augmenting paths get, in sweeps of the network.
const TREE_SWEEPS: usize = 60;

pub(super) struct Choice {
    /// What switching costs more than keeping: excess if positive, and room in the sink if not.
    excess: Vec<f64>,
    /// Two variables, and what is paid if only the second switches, and if only the first does.
    links: Vec<([u32; 2], [f64; 2])>,
}

impl Choice {
    pub fn new(switching: Vec<f64>) -> Self {
        Self { excess: switching, links: Vec::new() }
    }

    pub fn add_switching(&mut self, variable: u32, cost: f64) {
        self.excess[variable as usize] += cost;
    }

    /// Charges `switches` if any of the variables switches, and `keeps` if any keeps.
    pub fn charge_any(&mut self, variables: &[u32], switches: f64, keeps: f64) {
        match *variables {
            [] => {}
            [only] => self.add_switching(only, switches - keeps),
            [first, second] => {
                self.add_switching(first, switches - keeps);
                self.join(first, second, switches, keeps);
            }
            // Three that disagree do so in two of their pairs, which takes no witness.
            [first, second, third] => {
                let both = switches.min(keeps);
                for (tail, head) in [(first, second), (second, third), (first, third)] {
                    self.join(tail, head, both / 2.0, both / 2.0);
                }
                self.add_witness(variables, switches - both, f64::INFINITY, 0.0);
                self.add_witness(variables, both - keeps, 0.0, f64::INFINITY);
            }
            _ => {
                self.add_witness(variables, switches, f64::INFINITY, 0.0);
                self.add_witness(variables, -keeps, 0.0, f64::INFINITY);
            }
        }
    }

    /// Adds a variable that any of the others drags along to one side.
    fn add_witness(&mut self, variables: &[u32], switching: f64, forward: f64, backward: f64) {
        if switching != 0.0 {
            let witness = self.excess.len() as u32;
            self.excess.push(switching);
            variables.iter().for_each(|&variable| self.join(witness, variable, forward, backward));
        }
    }

    fn join(&mut self, tail: u32, head: u32, forward: f64, backward: f64) {
        if forward > 0.0 || backward > 0.0 {
            self.links.push(([tail, head], [forward, backward]));
        }
    }

    pub fn links(&self) -> usize {
        self.links.len()
    }

    /// Cancels excess against room along the links from `first` on, which should form chains.
    ///
    /// One sweep carries each forward as far as it fits, and one takes back what met nothing. No
    /// choice's cost changes, and the longest augmenting paths are spared.
    pub fn cancel_along(&mut self, first: usize) {
        let chain = first..self.links.len();
        let carried: Vec<f64> = (chain.clone())
            .map(|link| self.carry(link, self.excess[self.links[link].0[0] as usize]))
            .collect();
        for (link, carried) in chain.zip(carried).rev() {
            let left = self.excess[self.links[link].0[1] as usize];
            self.carry(link, -shared(left, carried));
        }
    }

    /// Moves as much of `amount` as fits from a link's first variable to its second.
    #[inline]
    fn carry(&mut self, link: usize, amount: f64) -> f64 {
        let ([tail, head], [forward, backward]) = self.links[link];
        let amount = amount.min(forward).max(-backward);
        self.excess[tail as usize] -= amount;
        self.excess[head as usize] += amount;
        self.links[link].1 = [forward - amount, backward + amount];
        amount
    }

    /// Says which variables switch: the fewest that give the least cost, if the budget lasts.
    pub fn solve(mut self, budget: &mut Budget) -> Result<Vec<bool>> {
        // Paths of one link need no search.
        for link in 0..self.links.len() {
            let [tail, head] = self.links[link].0;
            self.carry(link, shared(self.excess[tail as usize], -self.excess[head as usize]));
        }
        let mut network = Network::new(self, budget)?;
        let sweep = network.excess.len() + network.arcs.len() / 2;
        trees::augment(&mut network, (TREE_SWEEPS * sweep).min(budget.left() / 2), budget)?;
        let (mut labels, mut next_arc) = (vec![NONE; network.excess.len()], Vec::new());
        loop {
            let mut active = network.measure(&mut labels, budget)?;
            if active.is_empty() || budget.left() == 0 {
                return Ok(labels.into_iter().map(|label| label != NONE).collect());
            }
            next_arc.clone_from(&network.starts);
            // Labels go stale, so they are measured again after about the work that this takes.
            let until = budget.left().saturating_sub(sweep);
            while !active.is_empty() && budget.left() > until {
                active = network.wave(active, &mut labels, &mut next_arc, budget)?;
            }
        }
    }
}

/// The amount that is nearer to zero, or zero if their signs differ.
#[inline]
fn shared(first: f64, second: f64) -> f64 {
    first.min(second.max(0.0)).max(second.min(0.0))
}

#[derive(Clone, Copy, Default)]
pub(super) struct Arc {
    head: u32,
    pub reverse: u32,
    pub room: f64,
}

/// What is left of a choice's capacities, with each variable's arcs side by side.
pub(super) struct Network {
    pub excess: Vec<f64>,
    pub arcs: Vec<Arc>,
    starts: Vec<u32>,
}

impl Network {
    fn new(Choice { excess, links }: Choice, budget: &mut Budget) -> Result<Self> {
        let mut starts = vec![0_u32; excess.len() + 1];
        links.iter().flat_map(|link| link.0).for_each(|end| starts[end as usize] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut arcs = vec![Arc::default(); 2 * links.len()];
        for ([tail, head], [forward, backward]) in links {
            budget.spend(1)?;
            let [there, back] = [tail, head].map(|end| {
                starts[end as usize] -= 1;
                starts[end as usize]
            });
            arcs[there as usize] = Arc { head, reverse: back, room: forward };
            arcs[back as usize] = Arc { head: tail, reverse: there, room: backward };
        }
        Ok(Self { excess, arcs, starts })
    }

    #[inline]
    pub fn row(&self, at: u32) -> Range<u32> {
        self.starts[at as usize]..self.starts[at as usize + 1]
    }

    /// An arc's head and its reverse.
    #[inline]
    pub fn ends(&self, arc: u32) -> (u32, u32) {
        let Arc { head, reverse, .. } = self.arcs[arc as usize];
        (head, reverse)
    }

    /// Returns the room that is left.
    #[inline]
    pub fn push(&mut self, arc: u32, amount: f64) -> f64 {
        let reverse = self.ends(arc).1;
        self.arcs[reverse as usize].room += amount;
        self.arcs[arc as usize].room -= amount;
        self.arcs[arc as usize].room
    }

    /// Sets each label to the distance to the sink, and returns the excess that can still get there.
    fn measure(&self, labels: &mut [u32], budget: &mut Budget) -> Result<Vec<u32>> {
        labels.fill(NONE);
        let variables = 0..labels.len() as u32;
        let mut queue: Vec<u32> = variables.filter(|&at| self.excess[at as usize] < 0.0).collect();
        queue.iter().for_each(|&at| labels[at as usize] = 0);
        budget.spend(labels.len() / 4)?;
        let mut opened = 0;
        while let Some(&at) = queue.get(opened) {
            opened += 1;
            budget.spend(1 + self.row(at).len())?;
            for (from, back) in self.row(at).map(|arc| self.ends(arc)) {
                if labels[from as usize] == NONE && self.arcs[back as usize].room > 0.0 {
                    labels[from as usize] = labels[at as usize] + 1;
                    queue.push(from);
                }
            }
        }
        queue.retain(|&at| self.excess[at as usize] > 0.0);
        Ok(queue)
    }

    /// Pushes all excess downhill once. Returns the variables that had to be raised instead.
    fn wave(
        &mut self,
        mut active: Vec<u32>,
        labels: &mut [u32],
        next_arc: &mut [u32],
        budget: &mut Budget,
    ) -> Result<Vec<u32>> {
        active.sort_by_key(|&at| (labels[at as usize], Reverse(at)));
        let (mut reached, mut raised) = (VecDeque::<u32>::new(), Vec::new());
        loop {
            let height = |at: Option<&u32>| at.map(|&at| labels[at as usize]);
            let is_higher = height(reached.front()) > height(active.last());
            let Some(at) = (if is_higher { reached.pop_front() } else { active.pop() }) else {
                return Ok(raised);
            };
            let (row, at) = (self.row(at), at as usize);
            let first = next_arc[at];
            for arc in first..row.end {
                let Arc { head, room, .. } = self.arcs[arc as usize];
                if labels[head as usize] < labels[at] && room > 0.0 {
                    let amount = self.excess[at].min(room);
                    let was_idle = self.excess[head as usize] <= 0.0;
                    self.push(arc, amount);
                    self.excess[at] -= amount;
                    self.excess[head as usize] += amount;
                    if was_idle && self.excess[head as usize] > 0.0 {
                        reached.push_back(head);
                    }
                    if self.excess[at] <= 0.0 {
                        break;
                    }
                }
                next_arc[at] += 1;
            }
            budget.spend(2 + (next_arc[at] - first) as usize)?;
            if self.excess[at] > 0.0 {
                budget.spend(row.len())?;
                next_arc[at] = row.start;
                let open = row.map(|arc| self.arcs[arc as usize]).filter(|arc| arc.room > 0.0);
                let lowest = open.map(|arc| labels[arc.head as usize]).min();
                labels[at] =
                    lowest.filter(|&low| (low as usize) < labels.len()).map_or(NONE, |low| low + 1);
                if labels[at] != NONE {
                    raised.push(at as u32);
                }
            }
        }
    }
}
