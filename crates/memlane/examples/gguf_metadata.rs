//! Prints all the metadata of a GGUF file as JSON, with each value under the name of its type.
//!
//! ```text
//! cargo run --features gguf --example gguf_metadata -- [FILE | FOLDER]
//! ```
//!
//! With no argument it reads a tiny file of its own. It needs no device.

use std::error::Error;
use std::io::Write;
use std::{env, fs, io};

use memlane::checkpoint::{Checkpoint, MetadataArray, MetadataValue};
use serde_json::{Value, json};

const TINY_MODEL: &[u8] = include_bytes!("../tests/data/tiny.gguf");

fn main() -> Result<(), Box<dyn Error>> {
    let checkpoint = match env::args_os().nth(1) {
        Some(path) => Checkpoint::open(path)?,
        None => {
            let scratch = tempfile::tempdir()?;
            fs::write(scratch.path().join("tiny.gguf"), TINY_MODEL)?;
            Checkpoint::open(scratch.path())?
        }
    };
    let entries = checkpoint.typed_metadata().iter().map(|(key, entry)| (key, value(entry)));
    Ok(writeln!(io::stdout(), "{}", Value::from_iter(entries))?)
}

fn value(value: &MetadataValue) -> Value {
    match value {
        MetadataValue::U8(one) => json!({ "UINT8": one }),
        MetadataValue::I8(one) => json!({ "INT8": one }),
        MetadataValue::U16(one) => json!({ "UINT16": one }),
        MetadataValue::I16(one) => json!({ "INT16": one }),
        MetadataValue::U32(one) => json!({ "UINT32": one }),
        MetadataValue::I32(one) => json!({ "INT32": one }),
        MetadataValue::U64(one) => json!({ "UINT64": one }),
        MetadataValue::I64(one) => json!({ "INT64": one }),
        MetadataValue::F32(one) => json!({ "FLOAT32": one }),
        MetadataValue::F64(one) => json!({ "FLOAT64": one }),
        MetadataValue::Bool(one) => json!({ "BOOL": one }),
        MetadataValue::String(one) => json!({ "STRING": one }),
        MetadataValue::Bytes(one) => json!({ "STRING": one }),
        MetadataValue::Array(all) => json!({ "ARRAY": array(all) }),
        _ => Value::Null,
    }
}

fn array(array: &MetadataArray) -> Value {
    match array {
        MetadataArray::U8(all) => json!({ "UINT8": all }),
        MetadataArray::I8(all) => json!({ "INT8": all }),
        MetadataArray::U16(all) => json!({ "UINT16": all }),
        MetadataArray::I16(all) => json!({ "INT16": all }),
        MetadataArray::U32(all) => json!({ "UINT32": all }),
        MetadataArray::I32(all) => json!({ "INT32": all }),
        MetadataArray::U64(all) => json!({ "UINT64": all }),
        MetadataArray::I64(all) => json!({ "INT64": all }),
        MetadataArray::F32(all) => json!({ "FLOAT32": all }),
        MetadataArray::F64(all) => json!({ "FLOAT64": all }),
        MetadataArray::Bool(all) => json!({ "BOOL": all }),
        MetadataArray::String(all) => json!({ "STRING": all }),
        MetadataArray::Bytes(all) => json!({ "STRING": all }),
        MetadataArray::Array(all) => {
            json!({ "ARRAY": Value::from_iter(all.iter().map(self::array)) })
        }
        _ => Value::Null,
    }
}
