//! An ONNX file, for `passmgr.ir`.

use std::io::Write;

use numpy::{IntoPyArray, PyArray1, PyArrayMethods};
use passmgr_core::Cancel;
use passmgr_onnx::{
    self as onnx, Bytes, Encoding, Gaps, Kind, Piece, Region, Regions, Rope, Stored, Types,
};
use pyo3::IntoPyObjectExt;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::{Input, call};

/// Each piece of a file is copied on its way out.
const LONGEST_PIECE: usize = 1 << 20;

type Encoded<'py> = Bound<'py, PyBytes>;
type Numbers<'py> = Bound<'py, PyArray1<u32>>;

/// As [`call::run`], and a refusal of the model is a `ModelError`.
fn run<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Cancel) -> onnx::Result<T> + Send,
) -> PyResult<T> {
    let outcome = call::run(py, |cancel| match work(cancel) {
        Ok(value) => Ok(Ok(value)),
        Err(onnx::Error::Model { message, names }) => Ok(Err((message, names))),
        Err(onnx::Error::Core(error)) => Err(error),
    })?;
    outcome.or_else(|(message, names)| {
        let names = pyo3::types::PyTuple::new(py, names)?;
        let message = message.into_pyobject(py)?.call_method1("format", names)?;
        Err(PyErr::from_value(py.import("passmgr.errors")?.call_method1("ModelError", (message,))?))
    })
}

/// As [`run`], for work that refuses nothing.
fn always<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    call::run(py, |_| Ok(work()))
}

fn joined<'py>(py: Python<'py>, rope: &Rope) -> PyResult<Encoded<'py>> {
    PyBytes::new_with(py, rope.size(), |mut out| {
        Ok(py.detach(|| rope.slices().try_for_each(|piece| out.write_all(piece)))?)
    })
}

/// Shares the memory of `bytes`, or of a file that is mapped for reading.
fn shared(buffer: PyBuffer<u8>) -> PyResult<Bytes> {
    struct Owner(PyBuffer<u8>);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            // SAFETY: the buffer is contiguous, not empty and read-only, and lives while it is held.
            unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), self.0.len_bytes()) }
        }
    }
    match buffer.len_bytes() {
        0 => Ok(Bytes::new()),
        _ if buffer.readonly() && buffer.is_c_contiguous() => Ok(Bytes::from_owner(Owner(buffer))),
        _ => Err(PyValueError::new_err("Give bytes that are read-only and contiguous.")),
    }
}

/// Bytes of a file, which keep all of it in memory. Only `read` copies them.
#[pyclass(frozen, module = "passmgr._core")]
struct Slice(Bytes);

#[pymethods]
impl Slice {
    /// numpy's memory is aligned, and comes in huge pages.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<u8>>> {
        let array = PyArray1::zeros(py, self.0.len(), false);
        let mut own = array.readwrite();
        let out = own.as_slice_mut()?;
        py.detach(|| out.copy_from_slice(&self.0));
        own.make_nonwriteable();
        Ok(array)
    }
}

type Form = (Vec<u8>, Vec<String>, usize);
type Described = (String, Vec<u8>, Option<usize>, bool);

fn described(tensors: Vec<Stored>) -> Vec<Described> {
    tensors.into_iter().map(|each| (each.name, each.fields, each.length, each.is_inner)).collect()
}

#[pyclass(module = "passmgr._core")]
struct OnnxFile(onnx::Model);

#[pymethods]
impl OnnxFile {
    #[staticmethod]
    fn open(py: Python<'_>, content: PyBuffer<u8>) -> PyResult<Option<Self>> {
        let content = shared(content)?;
        Ok(run(py, |_| onnx::Model::open(&content))?.map(Self))
    }

    #[getter]
    fn node_count(&self) -> usize {
        self.0.node_count()
    }

    #[getter]
    fn has_functions(&self) -> bool {
        self.0.has_functions()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size
    }

    #[getter]
    fn is_flat(&self) -> bool {
        self.0.is_flat()
    }

    fn has_other_tensors(&self, py: Python<'_>) -> PyResult<bool> {
        always(py, || self.0.has_other_tensors())
    }

    fn header<'py>(&self, py: Python<'py>) -> PyResult<Encoded<'py>> {
        joined(py, &always(py, || self.0.header())?)
    }

    fn set_header(&mut self, py: Python<'_>, header: &[u8]) -> PyResult<()> {
        always(py, || self.0.set_header(header))
    }

    fn dissolve(&mut self, py: Python<'_>, domain: &str) -> PyResult<()> {
        run(py, |_| self.0.dissolve(domain))
    }

    fn name_nodes(&mut self, py: Python<'_>) -> PyResult<()> {
        always(py, || self.0.name_nodes())
    }

    fn made_up_names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        always(py, || self.0.made_up_names())
    }

    fn forget_names(&mut self, py: Python<'_>, names: Vec<String>) -> PyResult<()> {
        always(py, || self.0.forget_names(&names))
    }

    fn names(&self, py: Python<'_>, nodes: Input<u32>) -> PyResult<Vec<String>> {
        let nodes = nodes.to_vec()?;
        run(py, |_| self.0.names(&nodes))
    }

    fn forms(&self, py: Python<'_>) -> PyResult<Vec<Form>> {
        always(py, || self.0.forms().into_iter().map(|f| (f.node, f.names, f.count)).collect())
    }

    fn sort(&mut self, py: Python<'_>) -> PyResult<()> {
        run(py, |cancel| self.0.sort(cancel))
    }

    fn without_weights(&self, py: Python<'_>, prefix: &str) -> PyResult<(Self, Vec<Slice>)> {
        let (hollow, weights) = always(py, || self.0.without_weights(prefix))?;
        Ok((Self(hollow), weights.into_iter().map(Slice).collect()))
    }

    fn unlike_tensors(&mut self, py: Python<'_>) -> PyResult<Vec<Described>> {
        always(py, || described(self.0.unlike_tensors()))
    }

    fn external_tensors(&mut self, py: Python<'_>) -> PyResult<Vec<Described>> {
        always(py, || described(self.0.external_tensors()))
    }

    fn replace_external_tensors(
        &mut self,
        py: Python<'_>,
        others: Vec<Option<Vec<u8>>>,
    ) -> PyResult<()> {
        always(py, || self.0.replace_external_tensors(others))
    }

    fn outline(
        &mut self,
        py: Python<'_>,
        nodes: Input<u32>,
        ends: Input<u32>,
        kinds: Input<u32>,
        shared: Vec<(Vec<u8>, Vec<u8>)>,
    ) -> PyResult<()> {
        let shared: Vec<_> =
            shared.into_iter().map(|(function, call)| Region { function, call }).collect();
        let (nodes, ends, kinds) = (&nodes.to_vec()?, &ends.to_vec()?, &kinds.to_vec()?);
        run(py, |_| self.0.outline(&Regions { nodes, ends, kinds, shared: &shared }))
    }

    fn encode<'py>(&self, py: Python<'py>) -> PyResult<Encoded<'py>> {
        joined(py, &always(py, || self.0.encode())?)
    }

    /// The length of the encoded file, and its pieces: each a slice, or the name of a gap.
    fn pieces(&self, py: Python<'_>, gaps: Gaps) -> PyResult<(usize, Vec<Py<PyAny>>)> {
        let rope = always(py, || self.0.encode_with(&gaps))?;
        let (size, mut pieces) = (rope.size(), Vec::new());
        for piece in rope.into_pieces() {
            match piece {
                Piece::Gap(_, name) => pieces.push(name.into_py_any(py)?),
                Piece::Bytes(bytes) => {
                    for part in bytes.chunks(LONGEST_PIECE) {
                        pieces.push(Slice(bytes.slice_ref(part)).into_py_any(py)?);
                    }
                }
            }
        }
        Ok((size, pieces))
    }
}

#[pyclass(module = "passmgr._core")]
struct Signatures {
    found: onnx::Signatures,
    file: Py<OnnxFile>,
}

#[pymethods]
impl Signatures {
    #[staticmethod]
    fn of(py: Python<'_>, file: Py<OnnxFile>, marks: Vec<String>) -> PyResult<Option<Self>> {
        let found = {
            let model = &file.try_borrow(py)?.0;
            always(py, || onnx::Signatures::new(model, marks))?
        };
        Ok(found.map(|found| Self { found, file }))
    }

    /// How many nodes have their signatures so far.
    #[getter]
    fn done(&self) -> usize {
        self.found.of_node.len()
    }

    fn next(&mut self, py: Python<'_>) -> PyResult<Option<OnnxFile>> {
        let model = &self.file.try_borrow(py)?.0;
        Ok(run(py, |_| self.found.next(model))?.map(OnnxFile))
    }

    fn resolve(&mut self, py: Python<'_>, types: Vec<(Vec<u8>, Vec<u8>)>) -> PyResult<()> {
        let model = &self.file.try_borrow(py)?.0;
        let types = types.into_iter().map(|(inferred, shown)| Types { inferred, shown }).collect();
        run(py, |_| self.found.resolve(model, types))
    }

    fn sample(&self, py: Python<'_>, nodes: Input<u32>) -> PyResult<OnnxFile> {
        let nodes = nodes.to_vec()?;
        let model = &self.file.try_borrow(py)?.0;
        run(py, |_| self.found.sample(model, &nodes)).map(OnnxFile)
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<OnnxFile> {
        let model = &self.file.try_borrow(py)?.0;
        run(py, |_| onnx::Signatures::inputs(model)).map(OnnxFile)
    }

    fn ports<'py>(&self, py: Python<'py>) -> PyResult<(Numbers<'py>, Numbers<'py>, Numbers<'py>)> {
        let model = &self.file.try_borrow(py)?.0;
        let ports = run(py, |_| onnx::Signatures::ports(model))?;
        Ok(ports.map(|numbers| numbers.into_pyarray(py)).into())
    }

    fn value_name(&self, py: Python<'_>, value: u32) -> PyResult<String> {
        let model = &self.file.try_borrow(py)?.0;
        run(py, |_| onnx::Signatures::value_name(model, value))
    }

    /// Each node's signature, and the edges.
    fn table<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Numbers<'py>, Numbers<'py>, Numbers<'py>, Numbers<'py>)> {
        let model = &self.file.try_borrow(py)?.0;
        let (sources, targets, values) = run(py, |_| onnx::Signatures::edges(model))?;
        Ok([self.found.of_node.clone(), sources, targets, values]
            .map(|numbers| numbers.into_pyarray(py))
            .into())
    }
}

/// Says how `content` is encoded. A field of `schema` is a number, a kind, the message or the
/// width that goes with that kind, and whether it repeats.
#[pyfunction]
fn check_encoding(
    py: Python<'_>,
    content: PyBuffer<u8>,
    schema: Vec<Vec<(u32, String, usize, bool)>>,
) -> PyResult<&'static str> {
    let field = |(number, kind, detail, repeats): (u32, String, usize, bool)| {
        let kind = match kind.as_str() {
            "text" => Kind::Text,
            "varints" => Kind::Varints,
            "fixed" => Kind::Fixed(detail),
            "message" => Kind::Message(detail),
            _ => Kind::Opaque,
        };
        (number, kind, repeats)
    };
    let schema = onnx::Schema(
        schema.into_iter().map(|fields| fields.into_iter().map(field).collect()).collect(),
    );
    let content = shared(content)?;
    Ok(match always(py, || schema.check(&content))? {
        Encoding::Usual => "usual",
        Encoding::Odd => "odd",
        Encoding::Corrupt => "corrupt",
    })
}

#[pyfunction]
fn is_weight(data_type: i32, dims: Vec<i64>) -> bool {
    onnx::is_weight(data_type, dims)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<OnnxFile>()?;
    module.add_class::<Signatures>()?;
    module.add_class::<Slice>()?;
    module.add("MAX_NESTING", onnx::MAX_NESTING)?;
    module.add_function(wrap_pyfunction!(check_encoding, module)?)?;
    module.add_function(wrap_pyfunction!(is_weight, module)?)
}
