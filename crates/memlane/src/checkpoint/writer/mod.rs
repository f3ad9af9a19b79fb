//! Saves memory as safetensors. This part decides what each file holds, and [`destination`] how the
//! files take the place of an earlier checkpoint.

mod destination;
mod encode;
mod new_shards;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use memlane_core::{Error, ErrorKind, Result};

use self::destination::Destination;
use self::encode::{Entry, Shard};
use super::{Dtype, limits};
use crate::context::{Activity, Stream};
use crate::file::AtomicFile;
use crate::memory::{View, tickets};
use new_shards::NewShards;

/// Saves tensors as safetensors, in one file or in shards with an index.
///
/// It borrows the tensors, and moves them through the context's staging memory, so the host never
/// holds the model. They may be in any kind of memory, on any device.
///
/// ```
/// use memlane::checkpoint::{Checkpoint, Dtype, Writer};
/// use memlane::{Context, DeviceBuffer};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.safetensors");
/// let ctx = Context::new()?;
/// let weight = DeviceBuffer::from_slice(&ctx, &[1.0_f32, 2.0, 3.0, 4.0])?;
///
/// let mut writer = Writer::new();
/// writer.metadata("format", "pt");
/// writer.add("linear.weight", Dtype::F32, &[2, 2], weight.view(..).cast()?)?;
/// writer.save(&ctx, &path)?;
/// assert_eq!(Checkpoint::open(&path)?.get("linear.weight")?.shape(), [2, 2]);
/// # Ok::<(), memlane::Error>(())
/// ```
// It has no destructor that could see the tensors, so their borrows end with its last use.
#[derive(Clone, Default)]
#[doc(alias = "save_file")]
pub struct Writer<'a> {
    entries: Vec<Entry<'a>>,
    names: HashSet<Arc<str>>,
    metadata: BTreeMap<String, String>,
    max_shard_bytes: Option<u64>,
}

impl<'a> Writer<'a> {
    /// A writer with no tensors and no metadata, which saves one file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor whose elements are `data`, dense and in row-major order. Nothing is read yet.
    ///
    /// # Errors
    /// `LengthMismatch` unless `data` has the size of `shape`. `InvalidArgument` for a name that is
    /// taken, for one of GGUF's block formats, and past a [limit](crate::checkpoint#limits).
    /// `AccessDenied` if the host may not read the memory. The writer is then as it was.
    pub fn add(
        &mut self,
        name: impl AsRef<str>,
        dtype: Dtype,
        shape: &[usize],
        data: View<'a, u8>,
    ) -> Result<()> {
        let name = name.as_ref();
        let entry = (self.check_name(name).map_err(refusal))
            .and_then(|()| Entry::new(name, dtype, shape, data.into_span()))
            .map_err(|error| error.context(format!("cannot add tensor {name:?}")))?;
        self.names.insert(Arc::clone(&entry.name));
        self.entries.push(entry);
        Ok(())
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        limits::check(self.entries.len() + 1, limits::TENSORS, "tensors")?;
        limits::check(name.len(), limits::NAME_BYTES, "bytes in a name")?;
        match name {
            "__metadata__" => Err("the format keeps that name for its metadata".to_owned()),
            _ if self.names.contains(name) => Err("that name has been added already".to_owned()),
            _ => Ok(()),
        }
    }

    /// Sets an entry of every file's `__metadata__`. Some loaders for PyTorch insist on `format`
    /// being `pt`.
    pub fn metadata(&mut self, key: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Starts a new shard before the tensors of one would pass `bytes`. They fill the shards in the
    /// order that they were added, and a larger one has a shard to itself.
    #[doc(alias = "max_shard_size")]
    pub fn max_shard_bytes(&mut self, bytes: u64) -> &mut Self {
        self.max_shard_bytes = Some(bytes);
        self
    }

    /// Writes the checkpoint, after the work that writes its tensors, and returns once it is on the
    /// disk.
    ///
    /// | `path` | What is saved |
    /// |---|---|
    /// | `model.safetensors`, or any other file | That file. If it takes several shards, they and `model.safetensors.index.json` are saved instead |
    /// | A folder that exists | The same, for the `model.safetensors` in it |
    /// | A name that ends in `.json` | That index and its shards, even if there is only one |
    /// | A name that ends in `.gguf` | Nothing: only safetensors is written, so this is `Unsupported` |
    ///
    /// No folder is made, so make a new checkpoint's folder first.
    ///
    /// A reader gets the old checkpoint, the new one or an error, and never a mixture. For that no
    /// shard is ever overwritten. The first save names them as usual, like
    /// `model-00001-of-00002.safetensors`, and each later one adds a random tag, as in
    /// `model-5f0c21ab-00001-of-00002.safetensors`. The index is replaced last.
    ///
    /// What is left of the old checkpoint is then removed: the shards that its index lists and that
    /// are named after it, and its index or single file if the new one has the other form. Saving to a file with no
    /// [`max_shard_bytes`](Self::max_shard_bytes) touches only that file.
    ///
    /// Files are replaced as by [`Stream::save`], and those with new names get the mode of the old
    /// weights, and if possible their owner and group. An index that is a symbolic link is refused, since
    /// its target may serve another folder.
    ///
    /// # Errors
    /// `Io` with the path and the cause, and `InvalidArgument` past a
    /// [limit](crate::checkpoint#limits). The old checkpoint is then still there, unless the
    /// message says that the new one was saved.
    pub fn save(&self, on: &impl AsRef<Stream>, path: impl AsRef<Path>) -> Result<()> {
        self.save_with_progress(on, path, |_, _| {})
    }

    /// As [`save`](Self::save), and calls `report` with the tensors' bytes written so far and their
    /// total. It is called on this thread, every few MiB, and last with all the bytes. The files
    /// are synced and put in place after that.
    ///
    /// # Errors
    /// As for `save`.
    pub fn save_with_progress(
        &self,
        on: &impl AsRef<Stream>,
        path: impl AsRef<Path>,
        mut report: impl FnMut(u64, u64),
    ) -> Result<()> {
        self.write(on.as_ref(), path.as_ref(), &mut report)
    }

    fn write(&self, stream: &Stream, path: &Path, report: &mut dyn FnMut(u64, u64)) -> Result<()> {
        stream.shared().gate.check()?;
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gguf")) && !path.is_dir() {
            let message = format!("cannot write {path:?}: memlane saves safetensors, and not GGUF");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // A group that was discarded and woken between two shards would have its zeros saved.
        let reads = self.entries.iter().map(|entry| entry.data.read());
        let _tickets = tickets(reads, Activity::Call)?;
        let refused = |reason| refusal(reason).context(format!("cannot write {path:?}"));
        let shards = self.shards().map_err(refused)?;
        let destination = Destination::of(path, self.max_shard_bytes.is_some());
        let total = shards.iter().map(Shard::bytes).sum();
        // A save that starts again, under other names, does not report that it went back.
        let mut most = 0;
        let mut fill = |file: &AtomicFile, shard: &Shard<'_>, before: u64| {
            file.write_at(0, &shard.header)?;
            stream.write_spans(shard.spans(), file, shard.header.len() as u64, &mut |done| {
                most = (before + done).max(most);
                report(most, total);
            })
        };

        if let ([shard], false) = (&shards[..], destination.needs_index) {
            destination.save_whole(|file| fill(file, shard, 0))?;
        } else {
            let index = |names: &[String]| encode::index(&shards, names).map_err(refused);
            destination.save_shards(shards.len(), &index, &mut |files: &mut NewShards<'_>| {
                shards.iter().try_fold(0, |before, shard| {
                    files.add(|file| fill(file, shard, before)).map(|()| before + shard.bytes())
                })?;
                Ok(())
            })?;
        }
        Ok(())
    }

    /// There is at least one.
    fn shards(&self) -> Result<Vec<Shard<'_>>, String> {
        let metadata = encode::metadata(&self.metadata)?;
        let (limit, mut rest) = (self.max_shard_bytes.unwrap_or(u64::MAX), &self.entries[..]);
        let mut shards = Vec::new();
        while shards.is_empty() || !rest.is_empty() {
            limits::check(shards.len() + 1, limits::SHARDS, "shards")?;
            let mut bytes = 0_u64;
            let fitting = rest.iter().take_while(|entry| {
                let is_first = bytes == 0;
                bytes = bytes.saturating_add(entry.data.bytes as u64);
                is_first || bytes <= limit
            });
            let entries;
            (entries, rest) = rest.split_at(fitting.count());
            shards.push(Shard::new(entries, metadata.as_deref())?);
        }
        Ok(shards)
    }
}

fn refusal(reason: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, reason)
}

impl fmt::Debug for Writer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("tensors", &self.entries.len())
            .field("max_shard_bytes", &self.max_shard_bytes)
            .finish_non_exhaustive()
    }
}
