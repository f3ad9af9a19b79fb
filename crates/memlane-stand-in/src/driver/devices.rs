//! Starting up, the cards, their primary contexts, and each thread's stack of current ones.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memlane_sys::driver::CUdevice_attribute as Attribute;

use super::memory::Kind;
use super::{INVALID_VALUE, Result, SETTINGS, STARTED_IN, State, Status, require};

const INVALID_CONTEXT: Status = Status::CUDA_ERROR_INVALID_CONTEXT;
/// The handle of card 0's primary context. The other cards' follow it.
const FIRST_CONTEXT: usize = 0x100;
pub(super) const MAX_SHARED_BYTES: u32 = 96 << 10;

#[derive(Default)]
pub(super) struct Card {
    pub(super) references: usize,
    flags: u32,
    /// A bit for each card to which peer access is on.
    pub(super) peers: u8,
    /// The bytes in use, apart from managed memory.
    pub(super) used: Arc<AtomicUsize>,
    /// The error that ended it.
    pub(super) fatal: Option<Status>,
}

thread_local! {
    /// A context's number in each byte, the current one lowest. Unlike a `Vec`, this still works in
    /// the destructors of other thread-locals.
    static STACK: Cell<u128> = const { Cell::new(0) };
}

pub(super) fn context_of(card: usize) -> usize {
    FIRST_CONTEXT + card
}

fn top() -> Option<usize> {
    (STACK.get() as u8 as usize).checked_sub(1)
}

impl State {
    pub(super) fn card(&self, device: i32) -> Result<usize> {
        let card = usize::try_from(device).ok().filter(|&card| card < self.cards.len());
        card.ok_or(Status::CUDA_ERROR_INVALID_DEVICE)
    }

    pub(super) fn card_of(&self, context: usize) -> Result<usize> {
        let card = context.wrapping_sub(FIRST_CONTEXT);
        self.cards.get(card).filter(|it| it.references > 0).map(|_| card).ok_or(INVALID_CONTEXT)
    }

    /// The card of the thread's context, whether or not it still works.
    pub(super) fn current(&self) -> Result<usize> {
        self.card_of(context_of(top().ok_or(INVALID_CONTEXT)?))
    }

    pub(super) fn check_health(&self, card: usize) -> Result<usize> {
        self.cards[card].fatal.map_or(Ok(card), Err)
    }

    /// Destroys all that belongs to a context. Mappings belong to none.
    fn reset(&mut self, card: usize) {
        self.regions.retain(|_, it| it.card != card || matches!(it.kind, Kind::Mapped));
        self.streams.retain(|_, stream| stream.card != card);
        self.objects.retain(|_, (owner, _)| *owner != card);
        self.cards.iter_mut().for_each(|other| other.peers &= !(1 << card));
        self.cards[card].peers = 0;
    }
}

fn attribute(name: Attribute) -> usize {
    match name {
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => SETTINGS.capability / 10,
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => SETTINGS.capability % 10,
        Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => {
            SETTINGS.virtual_memory.into()
        }
        Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS => {
            (SETTINGS.capability >= 60).into()
        }
        Attribute::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING => 1,
        Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 4,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH => i32::MAX as usize,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => {
            MAX_SHARED_BYTES as usize
        }
        Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS
        | Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS => 2048,
        Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH => 32_768,
        // The largest textures of the other kinds.
        Attribute(21..=28) => 65_536,
        _ => 0,
    }
}

fn error_name(status: Status) -> &'static CStr {
    match status.0 {
        1 => c"CUDA_ERROR_INVALID_VALUE",
        2 => c"CUDA_ERROR_OUT_OF_MEMORY",
        3 => c"CUDA_ERROR_NOT_INITIALIZED",
        34 => c"CUDA_ERROR_STUB_LIBRARY",
        100 => c"CUDA_ERROR_NO_DEVICE",
        201 => c"CUDA_ERROR_INVALID_CONTEXT",
        400 => c"CUDA_ERROR_INVALID_HANDLE",
        700 => c"CUDA_ERROR_ILLEGAL_ADDRESS",
        801 => c"CUDA_ERROR_NOT_SUPPORTED",
        803 => c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        900 => c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        901 => c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
        _ => c"CUDA_ERROR_UNKNOWN",
    }
}

export! {
    state;
    Always cuInit(_: u32) {
        require(SETTINGS.init == Status::CUDA_SUCCESS, SETTINGS.init)?;
        STARTED_IN.store(std::process::id(), Relaxed);
    }
    Always cuDriverGetVersion(version: &mut i32) { *version = SETTINGS.version as i32 }
    Always cuGetErrorName(status: Status, name: &mut *const c_char) {
        *name = error_name(status).as_ptr();
    }
    Always cuGetErrorString(_: Status, text: &mut *const c_char) { *text = c"".as_ptr() }

    Safe cuDeviceGetCount(count: &mut i32) { *count = state.cards.len() as i32 }
    Safe cuDeviceGet(device: &mut i32, ordinal: i32) { *device = state.card(ordinal)? as i32 }
    Safe cuDeviceGetName(name: &mut [u8; 9], _: i32, _: i32) { *name = *b"Stand-in\0" }
    Safe cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: i32) { *uuid = [device as u8 + 1; 16] }
    Safe cuDeviceTotalMem_v2(bytes: &mut usize, _: i32) { *bytes = SETTINGS.memory }
    Safe cuDeviceGetAttribute(value: &mut i32, name: Attribute, _: i32) {
        *value = attribute(name) as i32;
    }
    Safe cuDeviceCanAccessPeer(can: &mut i32, device: i32, peer: i32) {
        *can = (state.card(device)? != state.card(peer)? && SETTINGS.peers).into();
    }

    Safe cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) {
        let card = state.card(device)?;
        state.cards[card].references += 1;
        *context = context_of(card);
    }
    Safe cuDevicePrimaryCtxRelease_v2(device: i32) {
        let card = state.card_of(context_of(state.card(device)?))?;
        if state.cards[card].references == 1 {
            state.wait_for_card(card);
        }
        state.cards[card].references -= 1;
        if state.cards[card].references == 0 {
            state.reset(card);
        }
    }
    Safe cuDevicePrimaryCtxGetState(device: i32, flags: &mut u32, active: &mut i32) {
        let card = &state.cards[state.card(device)?];
        (*flags, *active) = (card.flags, (card.references > 0).into());
    }
    Barred cuDevicePrimaryCtxSetFlags_v2(device: i32, flags: u32) {
        const MAP_HOST: u32 = 8;
        require(flags & MAP_HOST == 0 && (flags & 7).count_ones() < 2, INVALID_VALUE)?;
        let card = state.card(device)?;
        state.cards[card].flags = flags;
    }

    Safe cuCtxGetCurrent(context: &mut usize) { *context = top().map_or(0, context_of) }
    Safe cuCtxGetDevice(device: &mut i32) { *device = state.current()? as i32 }
    Safe cuCtxPushCurrent_v2(context: usize) {
        STACK.set(STACK.get() << 8 | (state.card_of(context)? as u128 + 1));
    }
    Safe cuCtxSetCurrent(context: usize) {
        STACK.set(match context {
            0 => STACK.get() >> 8,
            _ => STACK.get() & !0xff | (state.card_of(context)? as u128 + 1),
        });
    }
    Always cuCtxPopCurrent_v2(context: Option<&mut usize>) {
        let card = top().ok_or(INVALID_CONTEXT)?;
        STACK.set(STACK.get() >> 8);
        context.into_iter().for_each(|context| *context = context_of(card));
    }
    Wait cuCtxSynchronize() {
        let card = state.current()?;
        state.break_captures("cuCtxSynchronize", |stream, _| stream == card)?;
        state.wait_for_card(card);
        state.check_health(card)?;
    }
    Barred cuCtxEnablePeerAccess(context: usize, _: u32) {
        let (card, peer) = (state.current()?, state.card_of(context)?);
        require(SETTINGS.peers && card != peer, Status::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)?;
        let peers = &mut state.cards[card].peers;
        require(*peers & 1 << peer == 0, Status::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)?;
        *peers |= 1 << peer;
    }
}
