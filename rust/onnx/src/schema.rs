//! Checking that bytes are a message of some schema.

use prost::encoding::{WireType, decode_varint, encoded_len_varint, key_len};

use crate::wire::{Field, Fields};

/// Protobuf's own limit.
const MAX_DEPTH: usize = 100;

/// What a field holds.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Bytes, or a single number.
    Opaque,
    /// UTF-8.
    Text,
    /// Integers, which may be packed.
    Varints,
    /// Numbers of so many bytes, which may be packed.
    Fixed(usize),
    /// The message of this number in the schema.
    Message(usize),
}

/// How well a message is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// As protobuf writes it, though perhaps in another order.
    Usual,
    /// Protobuf must judge it and write it again: it has text that is not UTF-8, a field that is
    /// given twice, a padded key or length, a group, or great depth.
    Odd,
    /// It is no such message.
    Corrupt,
}

/// For each message, the first being the root, its fields: number, kind, and whether it repeats.
///
/// The caller supplies it, and so decides which version of ONNX is known.
pub struct Schema(pub Vec<Vec<(u32, Kind, bool)>>);

impl Schema {
    /// Checks every message, at any depth. O(length), but weights are stepped over.
    pub fn check(&self, bytes: &[u8]) -> Encoding {
        let mut found = Encoding::Usual;
        let mut open = vec![(Fields(bytes), 0, 0u64)];
        while let Some((fields, message, seen)) = open.last_mut() {
            let Some(field) = fields.next() else {
                if !fields.0.is_empty() {
                    return Encoding::Corrupt;
                }
                open.pop();
                continue;
            };
            let mut is_odd = is_padded(&field);
            let known = self.0.get(*message).map_or(&[][..], Vec::as_slice);
            if let Some(at) = known.iter().position(|known| known.0 == field.number) {
                let ((_, kind, repeats), bit) = (known[at], 1 << (at % 64));
                is_odd |= !repeats && *seen & bit != 0;
                *seen |= bit;
                let mut content = field.content;
                match kind {
                    _ if field.wire != WireType::LengthDelimited => {}
                    Kind::Opaque => {}
                    Kind::Text => is_odd |= !content.is_ascii() && str::from_utf8(content).is_err(),
                    Kind::Fixed(width) if content.len().checked_rem(width) == Some(0) => {}
                    Kind::Fixed(_) => return Encoding::Corrupt,
                    Kind::Varints => {
                        while !content.is_empty() {
                            if decode_varint(&mut content).is_err() {
                                return Encoding::Corrupt;
                            }
                        }
                    }
                    Kind::Message(_) if open.len() >= MAX_DEPTH => is_odd = true,
                    Kind::Message(inner) => open.push((Fields(content), inner, 0)),
                }
            }
            if is_odd {
                found = Encoding::Odd;
            }
        }
        found
    }
}

fn is_padded(field: &Field) -> bool {
    let (length, is_delimited) = (field.content.len(), field.wire == WireType::LengthDelimited);
    let head = if is_delimited { encoded_len_varint(length as u64) } else { 0 };
    field.whole.len() != key_len(field.number) + head + length
}
