//! An ONNX file as a table of nodes, each of which stays the bytes that it was read as.
//!
//! Writing copies those bytes, so fields that this crate does not know are kept. What an operator
//! means is left to the caller, who is shown one node of each form or signature. Nothing recurses.
#![deny(unsafe_code)]

mod dissolve;
mod forms;
mod model;
mod names;
mod outline;
mod schema;
mod signatures;
mod tag;
mod tensors;
mod wire;
mod wiring;

pub use forms::Form;
pub use model::{MAX_NESTING, Model};
pub use outline::{Region, Regions};
pub use prost::bytes::Bytes;
pub use schema::{Encoding, Kind, Schema};
pub use signatures::{Signatures, Types};
pub use tensors::{Gaps, Stored, is_weight};
pub use wire::{Piece, Rope};

/// Why a model is refused.
#[derive(Debug)]
pub enum Error {
    /// It breaks a rule of ONNX.
    Model {
        /// A sentence with `{!r}` in place of each name, for Python's `str.format`.
        message: String,
        /// The names, which the caller quotes.
        names: Vec<String>,
    },
    /// The arguments are wrong, or the call was cancelled.
    Core(passmgr_core::Error),
}

/// The result of a call that may refuse the model.
pub type Result<T> = std::result::Result<T, Error>;

fn refuse<T>(message: impl Into<String>, names: &[&[u8]]) -> Result<T> {
    let names = names.iter().map(|name| text(name)).collect();
    Err(Error::Model { message: message.into(), names })
}

fn misuse<T>(message: &str) -> Result<T> {
    Err(Error::Core(passmgr_core::Error::Argument(message.into())))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
