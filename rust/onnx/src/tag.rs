//! The numbers of the fields of `onnx.proto` that this crate looks at.

pub mod model {
    pub const IR_VERSION: u32 = 1;
    pub const GRAPH: u32 = 7;
    pub const OPSET_IMPORT: u32 = 8;
    pub const FUNCTIONS: u32 = 25;
}

pub mod graph {
    pub const NODE: u32 = 1;
    pub const NAME: u32 = 2;
    pub const INITIALIZER: u32 = 5;
    pub const INPUT: u32 = 11;
    pub const OUTPUT: u32 = 12;
    pub const VALUE_INFO: u32 = 13;
    pub const SPARSE_INITIALIZER: u32 = 15;
    pub const METADATA: u32 = 16;
}

pub mod function {
    pub const NAME: u32 = 1;
    pub const INPUT: u32 = 4;
    pub const OUTPUT: u32 = 5;
    pub const NODE: u32 = 7;
    pub const DOMAIN: u32 = 10;
    pub const VALUE_INFO: u32 = 12;
}

pub mod node {
    pub const INPUT: u32 = 1;
    pub const OUTPUT: u32 = 2;
    pub const NAME: u32 = 3;
    pub const OP_TYPE: u32 = 4;
    pub const ATTRIBUTE: u32 = 5;
    pub const DOMAIN: u32 = 7;
    pub const OVERLOAD: u32 = 8;
    pub const METADATA: u32 = 9;
}

pub mod attribute {
    pub const NAME: u32 = 1;
    pub const T: u32 = 5;
    pub const G: u32 = 6;
    pub const INTS: u32 = 8;
    pub const GRAPHS: u32 = 11;
    pub const TYPE: u32 = 20;
    pub const REF_ATTR_NAME: u32 = 21;
}

/// The values of [`attribute::TYPE`].
pub mod kind {
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const INTS: i32 = 7;
    pub const TENSORS: i32 = 9;
    pub const GRAPHS: i32 = 10;
    pub const SPARSE_TENSOR: i32 = 11;
    pub const SPARSE_TENSORS: i32 = 12;
}

pub mod tensor {
    pub const DIMS: u32 = 1;
    pub const DATA_TYPE: u32 = 2;
    pub const NAME: u32 = 8;
    pub const RAW_DATA: u32 = 9;
    pub const EXTERNAL_DATA: u32 = 13;
    pub const DATA_LOCATION: u32 = 14;
}

pub mod sparse {
    pub const VALUES: u32 = 1;
}

pub mod info {
    pub const NAME: u32 = 1;
    pub const TYPE: u32 = 2;
    pub const METADATA: u32 = 4;
}

pub mod entry {
    pub const KEY: u32 = 1;
    pub const VALUE: u32 = 2;
}
