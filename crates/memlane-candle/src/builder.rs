//! candle's two `VarBuilder`s, on memlane's loader.

#![forbid(unsafe_code)]

use std::fmt;
use std::path::Path;

use candle_core::{DType, Device, Result, Shape, Tensor};
use candle_nn::var_builder::{Backend, Shard, SimpleBackend, VarBuilderArgs};
use candle_nn::{Init, VarBuilder};

use crate::capture::Relaxed;
use crate::files::Files;
use crate::host::Host;
use crate::part::{Part, check_shape};
use crate::transfers::{make_ready, to_dtype};

/// A safe `VarBuilder::from_mmaped_safetensors`.
///
/// Each path is a safetensors file, an index, or a model's folder. A name that several of them hold
/// is that of the last. Only the headers are read here. On a card the builder then
/// [loads ahead](crate#loading-ahead) of the model.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
///
/// # let folder = tempfile::tempdir()?;
/// # Tensor::new(&[1_f32, 2.0], &Device::Cpu)?.save_safetensors("norm.weight", folder.path().join("model.safetensors"))?;
/// let device = Device::cuda_if_available(0)?;
/// let builder = memlane_candle::var_builder(&[&folder], DType::F32, &device)?;
/// assert_eq!(builder.pp("norm").get(2, "weight")?.to_vec1::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// `WithPath` around `Io` for a file that cannot be read, or around `SafeTensor` for a damaged one.
/// The builder's calls fail as candle's do. The files must stay as and where they are while it lives:
/// a call fails with `SafeTensor` if one has changed, and with `Io` if one has gone.
#[doc(alias = "from_mmaped_safetensors")]
pub fn var_builder(
    paths: &[impl AsRef<Path>],
    dtype: DType,
    device: &Device,
) -> Result<VarBuilder<'static>> {
    Ok(VarBuilder::from_backend(Box::new(Weights::open(paths)?), dtype, device.clone()))
}

/// Takes the place of candle's type of this name, whose backend cannot be replaced.
pub type ShardedVarBuilder<'a> = VarBuilderArgs<'a, ShardedSafeTensors>;

/// The backend of a [`ShardedVarBuilder`]. See [`sharded_var_builder`] for an example.
pub struct ShardedSafeTensors(Weights);

/// A safe `ShardedSafeTensors::var_builder`, for tensor parallelism. A rank moves only its own bytes.
///
/// The paths are as for [`var_builder`]. As in candle, the shape is checked only where
/// `world_size` is 1. Unlike there, any dimension can be sharded.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use candle_nn::var_builder::Shard;
///
/// # let folder = tempfile::tempdir()?;
/// # Tensor::new(&[[1_f32, 2.0], [3.0, 4.0]], &Device::Cpu)?.save_safetensors("o_proj", folder.path().join("model.safetensors"))?;
/// let builder = memlane_candle::sharded_var_builder(&[&folder], DType::F32, &Device::Cpu)?;
/// let columns = builder.get_with_hints((), "o_proj", Shard { dim: 1, rank: 1, world_size: 2 })?;
/// assert_eq!(columns.to_vec2::<f32>()?, [[2.0], [4.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
/// As for [`var_builder`]. A dimension that does not divide evenly gives `ShapeMismatchSplit`.
pub fn sharded_var_builder(
    paths: &[impl AsRef<Path>],
    dtype: DType,
    device: &Device,
) -> Result<ShardedVarBuilder<'static>> {
    Ok(VarBuilderArgs::new_with_args(ShardedSafeTensors(Weights::open(paths)?), dtype, device))
}

struct Weights {
    files: Files,
    host: Host,
    #[cfg(feature = "cuda")]
    look_ahead: crate::cuda::LookAhead,
}

impl Weights {
    fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let files = Files::open(paths)?;
        Ok(Self {
            #[cfg(feature = "cuda")]
            look_ahead: crate::cuda::LookAhead::new(&files.tensors),
            files,
            host: Host::default(),
        })
    }

    fn load(
        &self,
        name: &str,
        shape: Option<Shape>,
        part: Part,
        device: &Device,
    ) -> Result<Tensor> {
        let _relaxed = Relaxed::unless_captured([device])?;
        let position = self.files.position(name)?;
        let slice = part.cut(&self.files.tensors[position])?;
        shape.map_or(Ok(()), |shape| check_shape(&slice, &shape))?;
        #[cfg(feature = "cuda")]
        if let Some(loaded) = self.look_ahead.get(&self.files.tensors, position, part, device)? {
            let make_room = || self.look_ahead.drop_guesses();
            return crate::transfers::to_dtype_with_room(loaded, part.dtype, make_room);
        }
        to_dtype(make_ready(self.host.load(&slice, device)?)?, part.dtype)
    }
}

impl SimpleBackend for Weights {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, on: &Device) -> Result<Tensor> {
        self.load(name, Some(shape), Part { dtype, shard: None }, on)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, on: &Device) -> Result<Tensor> {
        self.load(name, None, Part { dtype, shard: None }, on)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.files.contains(name)
    }
}

impl Backend for ShardedSafeTensors {
    type Hints = Shard;

    fn get(
        &self,
        shape: Shape,
        name: &str,
        at: Shard,
        dtype: DType,
        on: &Device,
    ) -> Result<Tensor> {
        let shard = (at.world_size != 1).then_some(at);
        self.0.load(name, shard.is_none().then_some(shape), Part { dtype, shard }, on)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, on: &Device) -> Result<Tensor> {
        self.0.get_unchecked(name, dtype, on)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.0.contains_tensor(name)
    }
}

impl fmt::Debug for ShardedSafeTensors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShardedSafeTensors")
            .field("tensors", &self.0.files.tensors.len())
            .finish_non_exhaustive()
    }
}
