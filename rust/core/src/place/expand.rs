//! Expansion moves: the best set of units to hand to one engine, all at once.
//!
//! Each term of the cost is then paid "if any of these switches" or "if any of these keeps its
//! engine", and both are exact in a cut. With two engines, one move to each gives the optimum.

use super::min_cut::Choice;
use super::model::{Model, members, present};
use super::{Transfer, is_cheaper};
use crate::budget::Budget;
use crate::{NONE, Result};

/// Expands each engine in turn until none gains, or the rounds or the budget are spent.
///
/// `line` is the unit of each node in a topological order, and each of its runs of one engine pays
/// a launch. An empty one leaves launches out.
pub(super) fn settle(
    model: &Model,
    line: &[u32],
    engines: &mut Vec<u32>,
    rounds: usize,
    budget: &mut Budget,
) -> Result<()> {
    let estimate = |engines: &[u32]| {
        let runs = line.chunk_by(|&a, &b| engines[a as usize] == engines[b as usize]);
        let launches = runs.map(|run| model.launch[engines[run[0] as usize] as usize]);
        model.without_launches(engines) + launches.sum::<f64>()
    };
    let (mut cost, mut settled) = (estimate(engines), 0);
    if model.engines() == 2 && rounds == 1 {
        // From one extreme, a single move gives the optimum, though it keeps no tie as it was.
        let moved = expand(model, line, &model.all_on(1, engines), 0, budget)?;
        if let Some(moved) = moved.filter(|moved| is_cheaper(estimate(moved), cost)) {
            *engines = moved;
        }
        return Ok(());
    }
    let rounds = if model.engines() == 2 { 1 } else { rounds };
    for target in (0..rounds).flat_map(|_| 0..model.engines()) {
        if settled == model.engines() || budget.left() == 0 {
            break;
        }
        settled += 1;
        let moved = expand(model, line, engines, target, budget)?;
        if let Some(moved) = moved.filter(|moved| moved != engines) {
            let moved_cost = estimate(&moved);
            if is_cheaper(moved_cost, cost) {
                (*engines, cost, settled) = (moved, moved_cost, 1);
            }
        }
    }
    Ok(())
}

fn expand(
    model: &Model,
    line: &[u32],
    engines: &[u32],
    target: u32,
    budget: &mut Budget,
) -> Result<Option<Vec<u32>>> {
    let (mut variables, mut switching) = (vec![NONE; engines.len()], Vec::new());
    for (&engine, unit) in engines.iter().zip(0..) {
        if engine != target && model.compute(unit, target).is_finite() {
            variables[unit as usize] = switching.len() as u32;
            switching.push(model.compute(unit, target) - model.compute(unit, engine));
        }
    }
    budget.spend(engines.len() / 4)?;
    if switching.is_empty() {
        return Ok(None);
    }
    let choice = Choice::new(switching);
    let mut terms = Terms { engines, target, variables: &variables, choice, free: Vec::new() };
    for (pins, value) in model.pins.iter().zip(0..) {
        budget.spend(1 + 2 * pins.len())?;
        match model.transfer {
            Transfer::PerReader(costs) => terms.add(pins, |_| costs[value], false),
            Transfer::PerLink(links) => {
                terms.add(pins, |engine| links[value * model.launch.len() + engine as usize], true);
            }
        }
    }
    // A run pays half of its launch at each end.
    let half = |engine: u32| model.launch[engine as usize] / 2.0;
    let along_line = terms.choice.links();
    for pair in line.windows(2).filter(|pair| pair[0] != pair[1]) {
        budget.spend(4)?;
        terms.add(pair, half, true);
    }
    for &end in line.first().into_iter().chain(line.last()) {
        if variables[end as usize] != NONE {
            let change = half(target) - half(engines[end as usize]);
            terms.choice.add_switching(variables[end as usize], change);
        }
    }
    terms.choice.cancel_along(along_line);
    let switches = terms.choice.solve(budget)?;
    let chosen = |(&engine, &variable): (&u32, &u32)| match switches.get(variable as usize) {
        Some(true) => target,
        _ => engine,
    };
    Ok(Some(engines.iter().zip(&variables).map(chosen).collect()))
}

struct Terms<'a> {
    engines: &'a [u32],
    target: u32,
    /// Each unit's variable, if it can switch.
    variables: &'a [u32],
    choice: Choice,
    free: Vec<u32>,
}

impl Terms<'_> {
    /// Charges `price` for each engine among `pins`; with `only_if_mixed`, not for one alone.
    fn add(&mut self, pins: &[u32], price: impl Fn(u32) -> f64, only_if_mixed: bool) {
        let (all, target) = (present(pins, self.engines), self.target);
        let others = all & !(1 << target);
        let arriving = if all == others { price(target) } else { 0.0 };
        let when_mixed = |engine| if only_if_mixed { price(engine) } else { 0.0 };
        // Pins that are all on one engine are mixed once any switches, and any pins are mixed until
        // all have switched.
        if others.count_ones() == 1 {
            let engine = others.trailing_zeros();
            let leaving = if all == others { when_mixed(engine) } else { 0.0 };
            self.charge(pins, others, arriving + leaving, price(engine) + when_mixed(target));
        } else if others != 0 {
            self.charge(pins, others, arriving, when_mixed(target));
            members(others).for_each(|engine| self.charge(pins, 1 << engine, 0.0, price(engine)));
        }
    }

    /// Adds terms over the pins that are now on the engines in the bit set `among`.
    fn charge(&mut self, pins: &[u32], among: u64, switches: f64, mut keeps: f64) {
        self.free.clear();
        for &unit in pins.iter().filter(|&&unit| among >> self.engines[unit as usize] & 1 == 1) {
            match self.variables[unit as usize] {
                // This one keeps its engine whatever the others do.
                NONE => keeps = 0.0,
                variable => self.free.push(variable),
            }
        }
        self.choice.charge_any(&self.free, switches, keeps);
    }
}
