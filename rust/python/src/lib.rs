//! The module `passmgr._core`: conversions and errors only.
//!
//! `passmgr.graphs` checks what users give and passes on private copies, so no other thread can
//! change an array while the GIL is released.

mod call;
mod onnx;
mod placing;
mod repeats;
mod scheduling;

use std::sync::{Arc, Mutex, MutexGuard};

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use passmgr_core::{self as core, Order, Problem, Strategy};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use call::run;

type Input<'py, T> = PyReadonlyArray1<'py, T>;
/// Signed, so that users can subtract results without wrapping around.
type Output<'py> = Bound<'py, PyArray1<i64>>;

fn widen(numbers: Vec<u32>) -> Vec<i64> {
    numbers.into_iter().map(i64::from).collect()
}

fn optional<'a, T: numpy::Element>(array: &'a Option<Input<T>>) -> PyResult<Option<&'a [T]>> {
    Ok(array.as_ref().map(|array| array.as_slice()).transpose()?)
}

#[pyclass(frozen, module = "passmgr._core")]
struct Dag(Arc<core::Dag>);

#[pymethods]
impl Dag {
    #[new]
    fn new(py: Python<'_>, num_nodes: usize, src: Input<u32>, dst: Input<u32>) -> PyResult<Self> {
        let (src, dst) = (src.as_slice()?, dst.as_slice()?);
        run(py, |cancel| core::Dag::new(num_nodes, src, dst, cancel)).map(|dag| Self(Arc::new(dag)))
    }

    #[getter]
    fn num_nodes(&self) -> usize {
        self.0.len()
    }

    #[getter]
    fn num_edges(&self) -> usize {
        self.0.edge_count()
    }

    fn edges<'py>(&self, py: Python<'py>) -> PyResult<(Output<'py>, Output<'py>)> {
        let (src, dst): (Vec<_>, Vec<_>) =
            run(py, |_| Ok(self.0.edges().map(|(a, b)| (i64::from(a), i64::from(b))).unzip()))?;
        Ok((src.into_pyarray(py), dst.into_pyarray(py)))
    }

    fn topological_order<'py>(&self, py: Python<'py>, order: &str) -> PyResult<Output<'py>> {
        let order = match order {
            "stable" => Order::Stable,
            "bfs" => Order::BreadthFirst,
            "dfs" => Order::DepthFirst,
            "rdfs" => Order::FromSinks,
            _ => return Err(PyValueError::new_err(format!("unknown order {order:?}"))),
        };
        Ok(run(py, |cancel| self.0.topological_order(order, cancel).map(widen))?.into_pyarray(py))
    }

    fn reaches<'py>(
        &self,
        py: Python<'py>,
        a: Input<u32>,
        b: Input<u32>,
    ) -> PyResult<Bound<'py, PyArray1<bool>>> {
        let (a, b) = (a.as_slice()?, b.as_slice()?);
        Ok(run(py, |cancel| self.0.reaches(a, b, cancel))?.into_pyarray(py))
    }

    fn path(&self, py: Python<'_>, a: u32, b: u32) -> PyResult<Option<Vec<u32>>> {
        run(py, |cancel| self.0.path(a, b, cancel))
    }
}

type Clusters = core::ClusterGraph<Arc<core::Dag>>;

#[pyclass(frozen, module = "passmgr._core")]
struct ClusterGraph(Mutex<Clusters>);

impl ClusterGraph {
    /// Called only without the GIL, which the holder of the lock may need to check for signals.
    fn lock(&self) -> MutexGuard<'_, Clusters> {
        self.0.lock().expect("an earlier call failed and left the clusters broken")
    }
}

#[pymethods]
impl ClusterGraph {
    #[new]
    fn new(py: Python<'_>, dag: &Dag) -> PyResult<Self> {
        run(py, |cancel| Clusters::new(Arc::clone(&dag.0), cancel))
            .map(|clusters| Self(Mutex::new(clusters)))
    }

    fn second_path(&self, py: Python<'_>, a: u32, b: u32) -> PyResult<Option<Vec<u32>>> {
        run(py, |cancel| self.lock().second_path(a, b, cancel))
    }

    fn merge(&self, py: Python<'_>, a: u32, b: u32) -> PyResult<()> {
        run(py, |cancel| self.lock().merge(a, b, cancel))
    }

    fn labels<'py>(&self, py: Python<'py>) -> PyResult<Output<'py>> {
        Ok(run(py, |cancel| self.lock().labels(cancel).map(widen))?.into_pyarray(py))
    }
}

/// The arrays of a problem, in the order of the fields of [`Problem`].
#[derive(FromPyObject)]
struct Arrays<'py>(
    Input<'py, u32>,
    Option<Input<'py, u64>>,
    Option<u64>,
    Option<Input<'py, u32>>,
    Option<Input<'py, u64>>,
);

impl Arrays<'_> {
    fn problem(&self) -> PyResult<Problem<'_>> {
        Ok(Problem {
            colors: self.0.as_slice()?,
            weights: optional(&self.1)?,
            max_weight: self.2,
            groups: optional(&self.3)?,
            sizes: optional(&self.4)?,
        })
    }
}

#[pyfunction]
fn partition<'py>(
    py: Python<'py>,
    dag: &Dag,
    problem: Arrays<'py>,
    strategy: &str,
    order: Option<Input<u32>>,
) -> PyResult<(Output<'py>, u32, u32)> {
    let problem = problem.problem()?;
    let strategy = match strategy {
        "fewest" => Strategy::Fewest,
        "merge" => Strategy::Merge(optional(&order)?),
        "stable" => Strategy::Stable(optional(&order)?),
        _ => return Err(PyValueError::new_err(format!("unknown strategy {strategy:?}"))),
    };
    let (labels, count, lower_bound) = run(py, |cancel| {
        let found = core::partition(&dag.0, &problem, strategy, cancel)?;
        Ok((widen(found.labels), found.count, found.lower_bound))
    })?;
    Ok((labels.into_pyarray(py), count, lower_bound))
}

#[pyfunction]
fn check_partition(
    py: Python<'_>,
    dag: &Dag,
    problem: Arrays,
    labels: Input<u32>,
) -> PyResult<u32> {
    let (problem, labels) = (problem.problem()?, labels.as_slice()?);
    run(py, |cancel| core::check_partition(&dag.0, &problem, labels, cancel))
}

#[pyfunction]
fn partition_late<'py>(py: Python<'py>, dag: &Dag, chosen: Vec<bool>) -> PyResult<Output<'py>> {
    Ok(run(py, |cancel| core::partition_late(&dag.0, &chosen, cancel).map(widen))?.into_pyarray(py))
}

#[pyfunction]
fn most_runs(
    py: Python<'_>,
    dag: &Dag,
    colors: Input<u32>,
    only: Option<u32>,
    first: Option<u32>,
) -> PyResult<Vec<u32>> {
    let colors = colors.as_slice()?;
    run(py, |cancel| core::most_runs(&dag.0, colors, only, first, cancel))
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::{ClusterGraph, Dag, check_partition, most_runs, partition, partition_late};
    #[pymodule_export]
    const MAX_EDGES: usize = passmgr_core::MAX_EDGES;
    #[pymodule_export]
    const MAX_NODES: usize = passmgr_core::MAX_NODES;

    #[pymodule_init]
    fn register(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        super::onnx::register(module)?;
        super::placing::register(module)?;
        super::repeats::register(module)?;
        super::scheduling::register(module)
    }
}
