//! The search for graphs of any size: cuts first, and then local moves while the budget lasts.

use super::expand::settle;
use super::model::{Model, present};
use super::{Best, is_cheaper};
use crate::budget::Budget;
use crate::leaders::Leaders;
use crate::parallel::join;
use crate::rows::Rows;
use crate::{NONE, Result};

/// The budget of each phase: so many sweeps, but no fewer steps than this.
const STEPS: usize = 20_000_000;
const CUT_SWEEPS: usize = 400;
const LAUNCH_SWEEPS: usize = 70;

/// Above this size, each seed gets one cut, and the cheaper result one more. They give nearly all
/// of the gain, and counting the partitions anew for each local move would take too long.
const THOROUGH_SIZE: usize = 1 << 17;

/// Returns placements that may be cheaper than `start`.
pub(super) fn candidates(model: &Model, start: &[u32]) -> Result<Vec<Vec<u32>>> {
    let is_quick = model.has_launches() && model.size() > THOROUGH_SIZE;
    let rounds = if is_quick { 1 } else { usize::MAX };
    let mut ideal = start.to_vec();
    settle(model, &[], &mut ideal, rounds, &mut budget(model, CUT_SWEEPS))?;
    if !model.has_launches() {
        return Ok(vec![ideal]);
    }
    let descent = |engines: Vec<u32>| {
        let (labels, launches) = model.quick_cut(&engines)?;
        let cost = model.without_launches(&engines) + launches;
        let budget = budget(model, LAUNCH_SWEEPS);
        let mut descent =
            Descent { model, ideal: &ideal, rounds, engines, labels, launches, cost, budget };
        if is_quick { descent.cut_along(&descent.line(true)?) } else { descent.descend() }?;
        Ok(descent)
    };
    // One seed has too many partitions, and the other may lack some that would pay.
    let (first, second) = join(
        model.cancel,
        model.size(),
        || descent(ideal.clone()),
        || descent(plainest(model, start)?),
    )?;
    if !is_quick {
        return Ok(vec![ideal.clone(), first.engines, second.engines]);
    }
    let mut cheaper = if is_cheaper(second.cost, first.cost) { second } else { first };
    cheaper.cut_along(&cheaper.line(true)?)?;
    Ok(vec![cheaper.engines])
}

fn budget<'a>(model: &Model<'a>, sweeps: usize) -> Budget<'a> {
    Budget::new(STEPS.max(sweeps * model.size()), model.cancel)
}

/// The cheapest of `start`, and of `start` with all that one engine takes on that engine.
fn plainest(model: &Model, start: &[u32]) -> Result<Vec<u32>> {
    let estimate =
        |engines: &[u32]| Ok(model.without_launches(engines) + model.quick_cut(engines)?.1);
    let mut best = Best { cost: estimate(start)?, engines: start.to_vec() };
    for target in 0..model.engines() {
        let engines = model.all_on(target, start);
        let cost = if engines == start { best.cost } else { estimate(&engines)? };
        if is_cheaper(cost, best.cost) {
            best = Best { engines, cost };
        }
    }
    Ok(best.engines)
}

/// A placement that gets cheaper step by step, by the quick count of partitions.
struct Descent<'a> {
    model: &'a Model<'a>,
    /// The best placement if launches were free.
    ideal: &'a [u32],
    /// How often a cut may expand each engine.
    rounds: usize,
    engines: Vec<u32>,
    labels: Vec<u32>,
    launches: f64,
    cost: f64,
    budget: Budget<'a>,
}

impl Descent<'_> {
    fn descend(&mut self) -> Result<()> {
        let mut before = f64::INFINITY;
        while is_cheaper(self.cost, before) && self.budget.left() > 0 {
            before = self.cost;
            self.cut_along(&self.line(true)?)?;
            self.cut_along(&self.line(false)?)?;
            self.cut_along(&self.model.unit_of)?;
            if !is_cheaper(self.cost, before) {
                self.move_regions()?;
                self.move_units()?;
            }
        }
        Ok(())
    }

    /// Lists the nodes' units partition by partition, so that a cut along them can drop whole
    /// partitions. With `leaning`, nodes that would sooner be elsewhere are next to a boundary.
    fn line(&self, leaning: bool) -> Result<Vec<u32>> {
        const FRONT: u32 = 0;
        const MIDDLE: u32 = 1;
        const BACK: u32 = 2;
        let (model, labels) = (self.model, &self.labels);
        let mut places = vec![MIDDLE; labels.len()];
        if leaning {
            let is_content = |rank: usize| {
                let unit = model.unit_of[rank] as usize;
                self.engines[unit] == self.ideal[unit]
            };
            let within = |rank: usize| {
                let parents = model.dag.sorted.parents.row(rank as u32).iter();
                parents.map(|&parent| parent as usize).filter(move |&p| labels[p] == labels[rank])
            };
            places.fill(BACK);
            for rank in (0..labels.len()).rev() {
                if is_content(rank) || places[rank] == MIDDLE {
                    places[rank] = MIDDLE;
                    within(rank).for_each(|parent| places[parent] = MIDDLE);
                }
            }
            for rank in (0..labels.len()).filter(|&rank| !is_content(rank)) {
                if within(rank).all(|parent| places[parent] == FRONT) {
                    places[rank] = FRONT;
                }
            }
        }
        places.iter_mut().zip(labels).for_each(|(place, label)| *place += 3 * label);
        let rows = places.iter().max().map_or(0, |&last| last as usize + 1);
        Ok(Rows::group(rows, &places, &model.unit_of, model.cancel)?
            .iter()
            .flatten()
            .copied()
            .collect())
    }

    fn cut_along(&mut self, line: &[u32]) -> Result<()> {
        let mut moved = self.engines.clone();
        settle(self.model, line, &mut moved, self.rounds, &mut self.budget)?;
        if moved != self.engines {
            std::mem::swap(&mut self.engines, &mut moved);
            if !self.accept(self.model.without_launches(&self.engines))? {
                self.engines = moved;
            }
        }
        Ok(())
    }

    /// Counts the partitions of a changed placement, and takes it on if it is cheaper.
    fn accept(&mut self, without_launches: f64) -> Result<bool> {
        self.budget.spend(self.model.size() * (self.model.engines() as usize - 1).min(4) / 2)?;
        let (labels, launches) = self.model.quick_cut(&self.engines)?;
        let gains = is_cheaper(without_launches + launches, self.cost);
        if gains {
            (self.labels, self.launches, self.cost) =
                (labels, launches, without_launches + launches);
        }
        Ok(gains)
    }

    /// Tries each connected stretch that is off its ideal engine, and each one within a partition.
    fn move_regions(&mut self) -> Result<()> {
        let model = self.model;
        let astray = |(&now, &ideal): (&u32, &u32)| if now == ideal { NONE } else { ideal };
        let kinds: Vec<u32> = self.engines.iter().zip(self.ideal).map(astray).collect();
        for region in self.regions(&kinds)?.iter().filter(|region| region.len() > 1) {
            self.try_move(region, self.ideal[region[0] as usize])?;
        }
        let mut kinds = vec![NONE; model.units()];
        model
            .unit_of
            .iter()
            .zip(&self.labels)
            .for_each(|(&unit, &label)| kinds[unit as usize] = label);
        for region in self.regions(&kinds)?.iter().filter(|region| region.len() > 1) {
            (0..model.engines()).try_for_each(|engine| self.try_move(region, engine))?;
        }
        Ok(())
    }

    fn move_units(&mut self) -> Result<()> {
        for unit in 0..self.model.units() as u32 {
            (0..self.model.engines()).try_for_each(|engine| self.try_move(&[unit], engine))?;
        }
        Ok(())
    }

    /// Groups the units that edges join and that have the same kind, other than `NONE`.
    fn regions(&mut self, kinds: &[u32]) -> Result<Rows> {
        let (model, units) = (self.model, (0..kinds.len() as u32).collect::<Vec<_>>());
        let mut leaders = Leaders::new(units.len());
        for (parents, &unit) in model.dag.sorted.parents.iter().zip(&model.unit_of) {
            self.budget.spend(1 + parents.len())?;
            for other in parents.iter().map(|&parent| model.unit_of[parent as usize]) {
                if kinds[unit as usize] != NONE && kinds[unit as usize] == kinds[other as usize] {
                    leaders.unite(unit, other);
                }
            }
        }
        let keys: Vec<u32> = units.iter().map(|&unit| leaders.find(unit)).collect();
        Rows::group(units.len(), &keys, &units, model.cancel)
    }

    fn try_move(&mut self, region: &[u32], target: u32) -> Result<()> {
        let model = self.model;
        let old: Vec<u32> = region.iter().map(|&unit| self.engines[unit as usize]).collect();
        let changes = region.iter().zip(&old);
        let mut change: f64 = changes
            .map(|(&unit, &old)| model.compute(unit, target) - model.compute(unit, old))
            .sum();
        if self.budget.left() == 0 || change.is_infinite() || old.iter().all(|&old| old == target) {
            return Ok(());
        }
        let mut values: Vec<u32> =
            region.iter().flat_map(|&unit| model.values.row(unit)).copied().collect();
        values.sort_unstable();
        values.dedup();
        self.budget.spend(
            8 + values.iter().map(|&value| 2 * model.pins.row(value).len()).sum::<usize>(),
        )?;
        let moving = |engines: &[u32]| -> f64 {
            values
                .iter()
                .map(|&value| model.moving(value, present(model.pins.row(value), engines)))
                .sum()
        };
        change -= moving(&self.engines);
        region.iter().for_each(|&unit| self.engines[unit as usize] = target);
        change += moving(&self.engines);
        // At best, the region's own partition goes and its two neighbours become one.
        let hope = model.launch[old[0] as usize] + model.launch[target as usize];
        if change >= hope || !self.accept(self.cost - self.launches + change)? {
            region.iter().zip(old).for_each(|(&unit, old)| self.engines[unit as usize] = old);
        }
        Ok(())
    }
}
