//! The header of a GGUF file, of version 2 or 3: a signature, the version, the numbers of tensors and
//! of metadata entries, those entries, and an entry for each tensor. The data follows at the next
//! multiple of the file's alignment. What comes out of here describes tensors that lie in the file
//! and apart from each other.

mod reader;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use memlane_core::Result;

use self::reader::{Fault, Reader};
use super::{Header, Opened, Split, sniff};
use crate::checkpoint::file::{self, FileVersion};
use crate::checkpoint::{Dtype, MetadataValue, TensorInfo, limits};

const DEFAULT_ALIGNMENT: u64 = 32;
/// The numbers of the types that ggml once had: `Q4_2`, `Q4_3`, and those repacked for one CPU.
const REMOVED_TYPES: [u32; 8] = [4, 5, 31, 32, 33, 36, 37, 38];

type Metadata = BTreeMap<String, MetadataValue>;

/// The metadata of a file, which is decoded when it is first asked for.
#[derive(Debug, Default)]
pub(crate) struct TypedMetadata {
    /// A header that has been checked, or nothing if it has no metadata.
    header: Vec<u8>,
    decoded: OnceLock<Metadata>,
}

impl TypedMetadata {
    pub(crate) fn is_empty(&self) -> bool {
        self.header.is_empty()
    }

    pub(crate) fn get(&self) -> &Metadata {
        self.decoded.get_or_init(|| match self.is_empty() {
            true => Metadata::new(),
            false => parse_start(&mut Reader::decoding(&self.header)).expect("it was checked").1,
        })
    }
}

pub(super) fn read(Opened { file, version, start }: Opened) -> Result<Header> {
    let version = Arc::new(version);
    let path = &version.path;
    check_signature(&start).map_err(|reason| file::invalid(path, reason))?;
    parse(Reader::checking(start, file, version.len), &version).map_err(|fault| match fault {
        Fault::Unreadable(error) => file::unreadable(path, error),
        Fault::Invalid(reason) => file::invalid(path, reason),
    })
}

fn check_signature(start: &[u8]) -> Result<(), String> {
    // A start that ends inside the signature is found to be cut off when it is read.
    if sniff::is_gguf(start) || b"GGUF".starts_with(start) {
        return Ok(());
    }
    if start.iter().all(|&byte| byte == 0) {
        return Err(sniff::cut_off("it starts with zeros where its header should be"));
    }
    let found = sniff::identify(start).or_else(|| sniff::quote(start, "GGUF"));
    Err(found.unwrap_or_else(|| {
        let magic = start[..start.len().min(4)].escape_ascii();
        format!("this is not GGUF: its magic number is \"{magic}\", and should be \"GGUF\"")
    }))
}

fn check_version(version: u32) -> Result<(), String> {
    match (version, version.swap_bytes()) {
        (2 | 3, _) => Ok(()),
        (1, _) => Err("GGUF version 1 is obsolete; convert the model again".to_owned()),
        (_, 1..=3) => {
            Err("this GGUF is big-endian; convert it with gguf-convert-endian".to_owned())
        }
        _ => Err(format!("GGUF version {version} is unknown; memlane reads versions 2 and 3")),
    }
}

/// All that comes before the tensors' entries: their number, and the metadata.
fn parse_start(reader: &mut Reader<'_>) -> Result<(u64, Metadata), Fault> {
    let [_signature, version] = reader.number::<[u32; 2]>()?;
    check_version(version)?;
    let [tensors, entries] = reader.number::<[u64; 2]>()?;
    limits::check(tensors, limits::TENSORS as u64, "tensors")?;
    limits::check(entries, limits::METADATA_ENTRIES as u64, "metadata entries")?;

    let mut metadata = Metadata::new();
    for number in 1..=entries {
        let key =
            reader.name().map_err(|fault| fault.within(format!("metadata entry {number}")))?;
        let value = reader.value().map_err(|fault| fault.within(format!("metadata {key:?}")))?;
        if metadata.contains_key(&key) {
            return Err(format!("the header names metadata {key:?} twice").into());
        }
        metadata.insert(key, value);
    }
    Ok((tensors, metadata))
}

fn parse(mut reader: Reader<'_>, file: &Arc<FileVersion>) -> Result<Header, Fault> {
    let (tensors, metadata) = parse_start(&mut reader)?;
    let alignment = alignment(&metadata)?;
    let mut header = Header { split: split(&metadata)?, ..Header::default() };
    for number in 1..=tensors {
        let name = reader.name().map_err(|fault| fault.within(format!("tensor {number}")))?;
        let tensor = parse_tensor(&mut reader, &name, file, alignment);
        header.tensors.push(tensor.map_err(|fault| fault.within(format!("tensor {name:?}")))?);
    }
    header.sort()?;
    place(&mut header.tensors, (reader.position as u64).next_multiple_of(alignment), file)?;

    if !metadata.is_empty() {
        header.typed_metadata.header = reader.into_bytes();
    }
    let as_text = metadata.into_iter().filter_map(|(key, value)| Some((key, value.into_text()?)));
    header.metadata = as_text.collect();
    Ok(header)
}

/// The entry called `key`, which must be a count if it is there.
fn count(metadata: &Metadata, key: &str) -> Result<Option<u32>, String> {
    let count = |value: &MetadataValue| u32::try_from(value.as_u64()?).ok();
    let refusal = || format!("metadata {key:?} must be an integer from 0 to {}", u32::MAX);
    metadata.get(key).map(|value| count(value).ok_or_else(refusal)).transpose()
}

fn alignment(metadata: &Metadata) -> Result<u64, String> {
    let alignment = count(metadata, "general.alignment")?.map_or(DEFAULT_ALIGNMENT, u64::from);
    // The specification asks for a multiple of 8, and ggml for a power of two.
    match alignment.is_power_of_two() || alignment > 0 && alignment.is_multiple_of(8) {
        true => Ok(alignment),
        false => Err(format!("general.alignment is {alignment}, and should be a power of two")),
    }
}

fn split(metadata: &Metadata) -> Result<Option<Split>, String> {
    let get = |key| count(metadata, key).map(|count| count.map(|count| count as usize));
    // A file that has been merged from parts keeps the entry, with a count of 0.
    let Some(parts @ 2..) = get("split.count")? else { return Ok(None) };
    limits::check(parts, limits::SHARDS, "shards")?;
    match get("split.no")? {
        Some(number) if number < parts => {
            Ok(Some(Split { number, parts, tensors: get("split.tensors.count")? }))
        }
        _ => Err(format!("split.count is {parts}, but split.no is missing or not below that")),
    }
}

/// The rest of a tensor's entry, after its name. Its range still counts from the start of the data.
fn parse_tensor(
    reader: &mut Reader<'_>,
    name: &str,
    file: &Arc<FileVersion>,
    alignment: u64,
) -> Result<TensorInfo, Fault> {
    let rank: u32 = reader.number()?;
    limits::check(rank, limits::DIMENSIONS as u32, "dimensions")?;
    let mut shape = (0..rank).map(|_| reader.number()).collect::<Result<Vec<u64>, _>>()?;
    // ggml lists the innermost dimension first.
    shape.reverse();
    let dtype = dtype(reader.number()?)?;
    let offset: u64 = reader.number()?;

    let (row, block_len) = (shape.last().copied().unwrap_or(1), dtype.block_len() as u64);
    if !row.is_multiple_of(block_len) {
        let reason =
            format!("rows of {row} are no whole number of {dtype}'s blocks of {block_len}");
        return Err(reason.into());
    }
    if !offset.is_multiple_of(alignment) {
        return Err(
            format!("its offset {offset} is no multiple of the alignment, {alignment}").into()
        );
    }
    let overflow = || format!("the size of shape {shape:?} at offset {offset} overflows");
    // Even an empty tensor's other extents must multiply, since slices compute strides from them.
    let size =
        |count: usize, &extent: &u64| count.checked_mul(usize::try_from(extent.max(1)).ok()?);
    let bytes = (shape.iter().try_fold(1, size))
        .and_then(|elements| (elements / dtype.block_len()).checked_mul(dtype.block_bytes()))
        .ok_or_else(overflow)?;
    let bytes = if shape.contains(&0) { 0 } else { bytes as u64 };
    let range = offset..offset.checked_add(bytes).ok_or_else(overflow)?;
    let shape = shape.iter().map(|&extent| extent as usize).collect();
    Ok(TensorInfo { name: name.into(), dtype, shape, file: Arc::clone(file), range })
}

fn dtype(number: u32) -> Result<Dtype, String> {
    Dtype::of_ggml(number).ok_or_else(|| match REMOVED_TYPES.contains(&number) {
        true => format!("ggml has removed its type {number}; quantize the model again"),
        false => format!("its type {number} is unknown: it is damaged, or needs a newer memlane"),
    })
}

/// Makes the ranges of sorted tensors count from the start of the file, and checks them. Padding may
/// lie between them, and after the last.
fn place(tensors: &mut [TensorInfo], data_start: u64, file: &FileVersion) -> Result<(), String> {
    let (mut end, mut before) = (0, Arc::from(""));
    for tensor in tensors {
        let range = tensor.file_range();
        let [first, last] = [range.start, range.end].map(|at| data_start.saturating_add(at));
        if range.is_empty() {
            // It may lie in padding that the writer has left off the end.
            tensor.range = first.min(file.len)..first.min(file.len);
            continue;
        }
        let name = &tensor.name;
        if first < end {
            return Err(format!("the offsets of tensors {before:?} and {name:?} overlap"));
        }
        if last > file.len {
            return Err(ends_early(file, name, last));
        }
        (end, before, tensor.range) = (last, Arc::clone(name), first..last);
    }
    Ok(())
}

fn ends_early(file: &FileVersion, tensor: &str, end: u64) -> String {
    let detail = format!(
        "it is truncated at {} bytes, and tensor {tensor:?} passes that end, up to {end}",
        file.len
    );
    // Hubs with a limit on a file's size hold pieces like `model.gguf.part1of2`.
    let name = file.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    match name.contains(".gguf.part1") || name.contains(".gguf-split-") {
        true => format!("this is one piece of a file; join the pieces, as with `cat`: {detail}"),
        false => sniff::cut_off(detail),
    }
}
