//! Protobuf's fields, as slices of their message. prost's own messages drop unknown fields.
//!
//! Reading stops quietly at malformed bytes, which [`crate::Schema`] is there to refuse. A field
//! of an unexpected wire type is an unknown one, as it is to protobuf.

use prost::bytes::Bytes;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub number: u32,
    pub wire: WireType,
    /// What follows the key and the length.
    pub content: &'a [u8],
    pub whole: &'a [u8],
}

impl Field<'_> {
    /// Tells whether it is the text, bytes or message of this number.
    pub fn is(&self, number: u32) -> bool {
        self.number == number && self.wire == WireType::LengthDelimited
    }
}

/// Holds what has not been read, which is not empty in the end if the message is malformed.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline]
    fn next(&mut self) -> Option<Field<'a>> {
        // Nearly every field is a short text.
        if let [key @ 8..128, length @ 0..128, rest @ ..] = self.0
            && key & 7 == WireType::LengthDelimited as u8
        {
            let content = rest.get(..usize::from(*length))?;
            let (number, wire) = (u32::from(key >> 3), WireType::LengthDelimited);
            let whole = self.0.split_off(..content.len() + 2)?;
            return Some(Field { number, wire, content, whole });
        }
        if self.0.is_empty() { None } else { self.any() }
    }
}

impl<'a> Fields<'a> {
    fn any(&mut self) -> Option<Field<'a>> {
        let mut rest = self.0;
        let (number, wire) = decode_key(&mut rest).ok()?;
        let content = take(&mut rest, wire)?;
        let mut groups = usize::from(wire == WireType::StartGroup);
        while groups > 0 {
            match decode_key(&mut rest).ok()?.1 {
                WireType::StartGroup => groups += 1,
                WireType::EndGroup => groups -= 1,
                inner => _ = take(&mut rest, inner)?,
            }
        }
        let whole = self.0.split_off(..self.0.len() - rest.len())?;
        Some(Field { number, wire, content, whole })
    }
}

fn take<'a>(rest: &mut &'a [u8], wire: WireType) -> Option<&'a [u8]> {
    let length = match wire {
        WireType::Varint => {
            let mut after = *rest;
            decode_varint(&mut after).ok()?;
            rest.len() - after.len()
        }
        WireType::LengthDelimited => decode_varint(rest).ok()?.try_into().ok()?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::StartGroup => 0,
        WireType::EndGroup => return None,
    };
    rest.split_off(..length)
}

/// The items of a repeated text or message.
pub fn all(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    Fields(message).filter(move |field| field.is(number)).map(|field| field.content)
}

/// A text or message, which is empty if it is absent.
pub fn one(message: &[u8], number: u32) -> &[u8] {
    all(message, number).next().unwrap_or_default()
}

/// The items of a repeated integer, packed or not.
pub fn integers(message: &[u8], number: u32) -> impl Iterator<Item = i64> {
    Fields(message)
        .filter(move |f| f.is(number) || (f.number == number && f.wire == WireType::Varint))
        .flat_map(|mut f| std::iter::from_fn(move || decode_varint(&mut f.content).ok()))
        .map(|value| value as i64)
}

/// An enum or a 32-bit integer, which is 0 if it is absent.
pub fn code(message: &[u8], number: u32) -> i32 {
    let field = Fields(message).find(|f| f.number == number && f.wire == WireType::Varint);
    field.and_then(|mut f| decode_varint(&mut f.content).ok()).unwrap_or(0) as i32
}

fn put_head(out: &mut Vec<u8>, number: u32, length: usize) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

pub fn put(out: &mut Vec<u8>, number: u32, content: &[u8]) {
    put_head(out, number, content.len());
    out.extend_from_slice(content);
}

pub fn put_integer(out: &mut Vec<u8>, number: u32, value: u64) {
    encode_key(number, WireType::Varint, out);
    encode_varint(value, out);
}

/// Copies the fields that are wanted.
pub fn put_those(out: &mut Vec<u8>, message: &[u8], mut wanted: impl FnMut(&Field) -> bool) {
    Fields(message).filter(|field| wanted(field)).for_each(|field| out.extend(field.whole));
}

/// Copies a message, with the items of one field that `edit` has new content for replaced.
pub fn edited<'a>(
    message: &'a [u8],
    number: u32,
    mut edit: impl FnMut(&'a [u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let (mut out, mut copied, mut fields) = (Vec::new(), 0, Fields(message));
    while let Some(field) = fields.next() {
        if let Some(content) = field.is(number).then(|| edit(field.content)).flatten() {
            let end = message.len() - fields.0.len();
            out.extend(&message[copied..end - field.whole.len()]);
            put(&mut out, number, &content);
            copied = end;
        }
    }
    (copied > 0).then(|| {
        out.extend(&message[copied..]);
        out
    })
}

/// Copies a message with one text set or removed, in the place that protobuf would give it.
pub fn with_text(message: &[u8], number: u32, mut text: Option<&[u8]>) -> Bytes {
    let mut out = Vec::with_capacity(message.len() + text.map_or(0, |text| text.len() + 2));
    for field in Fields(message).filter(|field| !field.is(number)) {
        if let Some(text) = text.take_if(|_| field.number > number) {
            put(&mut out, number, text);
        }
        out.extend(field.whole);
    }
    if let Some(text) = text {
        put(&mut out, number, text);
    }
    out.into()
}

/// A part of a [`Rope`].
pub enum Piece {
    /// Bytes that are here.
    Bytes(Bytes),
    /// So many bytes that the caller has, under this name.
    Gap(usize, String),
}

/// An encoded message in pieces, so that weights are not copied at each level of nesting.
#[derive(Default)]
pub struct Rope {
    pieces: Vec<Piece>,
    tail: Vec<u8>,
}

impl Rope {
    const LONGEST_COPIED: usize = 4096;

    /// Its pieces, in order.
    pub fn into_pieces(self) -> impl Iterator<Item = Piece> {
        self.pieces.into_iter().chain([Piece::Bytes(self.tail.into())])
    }

    /// Its bytes, in order, without its gaps.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let here = self.pieces.iter().map(|piece| match piece {
            Piece::Bytes(bytes) => &bytes[..],
            Piece::Gap(..) => &[],
        });
        here.chain([&self.tail[..]])
    }

    /// Likewise, in one piece.
    pub fn joined(&self) -> Vec<u8> {
        self.slices().collect::<Vec<_>>().concat()
    }

    /// Its length, with its gaps.
    pub fn size(&self) -> usize {
        let lengths = self.pieces.iter().map(|piece| match piece {
            Piece::Bytes(bytes) => bytes.len(),
            Piece::Gap(length, _) => *length,
        });
        lengths.fold(self.tail.len(), usize::saturating_add)
    }

    fn push(&mut self, piece: Piece) {
        match piece {
            Piece::Bytes(bytes) if bytes.len() <= Self::LONGEST_COPIED => self.extend(&bytes),
            _ => self.pieces.extend([Piece::Bytes(std::mem::take(&mut self.tail).into()), piece]),
        }
    }

    pub(crate) fn extend(&mut self, bytes: &Bytes) {
        if bytes.len() <= Self::LONGEST_COPIED {
            self.tail.extend_from_slice(bytes);
        } else {
            self.push(Piece::Bytes(bytes.clone()));
        }
    }

    pub(crate) fn put(&mut self, number: u32, content: &Bytes) {
        put_head(&mut self.tail, number, content.len());
        self.extend(content);
    }

    pub(crate) fn put_gap(&mut self, number: u32, length: usize, name: String) {
        put_head(&mut self.tail, number, length);
        self.push(Piece::Gap(length, name));
    }

    pub(crate) fn nest(&mut self, number: u32, inner: Self) {
        put_head(&mut self.tail, number, inner.size());
        inner.into_pieces().for_each(|piece| self.push(piece));
    }
}
