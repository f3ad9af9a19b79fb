//! Every way to get memory and to give it back, but for managed memory's hints.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::{process, slice};

use memlane_sys::driver::{
    CUDA_ARRAY3D_DESCRIPTOR, CUarray_format as Format, CUmemAccessDesc, CUmemAllocationProp,
    CUmemorytype, CUpointer_attribute as Attribute,
};

use super::devices::context_of;
use super::memory::{Agent, GRANULE, Kind, Pages, Region, pointer};
use super::{
    INVALID_HANDLE, INVALID_VALUE, Locked, Object, Result, SETTINGS, State, Status, managed,
    require,
};

/// What `cuIpcGetMemHandle` writes: the process, its descriptor of the memory, and the size.
#[repr(C)]
struct IpcHandle([usize; 8]);

impl State {
    /// Makes a region on `card`, and returns its address.
    fn allocate(&mut self, card: usize, kind: Kind, bytes: usize) -> Result<usize> {
        require(bytes > 0, INVALID_VALUE)?;
        let owned = match kind {
            Kind::Managed(_) | Kind::Pinned { .. } => vec![Arc::new(Pages::dirty(bytes)?)],
            _ => vec![self.take(card, bytes)?, Arc::new(Pages::addresses(bytes)?)],
        };
        let (host, address) = (owned[0].start, owned[owned.len() - 1].start);
        let card = self.check_health(card)?;
        let region = Region { kind, card, bytes, host, access: 1 << card, _owned: owned };
        self.regions.insert(address, region);
        Ok(address)
    }

    fn allocate_here(&mut self, kind: Kind, bytes: usize) -> Result<usize> {
        self.allocate(self.current()?, kind, bytes)
    }

    /// The starts of the mappings that make up exactly this range.
    fn mappings(&self, address: usize, bytes: usize) -> Result<Vec<usize>> {
        let found = self.regions.range(address..address + bytes);
        let found: Vec<_> = found.filter(|(_, it)| matches!(it.kind, Kind::Mapped)).collect();
        let covered: usize = found.iter().map(|(_, region)| region.bytes).sum();
        let end = found.last().map(|&(start, region)| start + region.bytes);
        require(covered == bytes && end == Some(address + bytes), INVALID_VALUE)?;
        Ok(found.into_iter().map(|(&start, _)| start).collect())
    }
}

impl Locked {
    /// Ends the region at `address` if it is of the expected kind, after its card's work.
    fn free(&mut self, address: usize, expected: fn(&Kind) -> bool) -> Result {
        self.current()?;
        let region = self.regions.get(&address).filter(|region| expected(&region.kind));
        let card = region.ok_or(INVALID_VALUE)?.card;
        self.wait_for_card(card);
        self.regions.remove(&address);
        self.check_health(card).map(drop)
    }
}

/// Replaces a region's memory with a file's.
fn back_with(region: &mut Region, file: File) {
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
    let start = pointer(region.host).cast();
    // SAFETY: the region owns these pages, and the lock keeps all work off them.
    let mapped = unsafe { libc::mmap(start, region.bytes, protection, flags, file.as_raw_fd(), 0) };
    assert_eq!(mapped, start);
    region.kind = Kind::Plain(Some(file.into()));
}

fn are_granules(values: &[usize]) -> Result {
    require(SETTINGS.virtual_memory, Status::CUDA_ERROR_NOT_SUPPORTED)?;
    require(values.iter().all(|&value| value > 0 && value % GRANULE == 0), INVALID_VALUE)
}

export! {
    state;
    Barred cuMemGetInfo_v2(free: &mut usize, total: &mut usize) {
        let used = state.used(state.check_health(state.current()?)?);
        (*free, *total) = (SETTINGS.memory.saturating_sub(used), SETTINGS.memory);
    }
    Barred cuMemAlloc_v2(address: &mut usize, bytes: usize) {
        *address = state.allocate_here(Kind::Plain(None), bytes)?;
    }
    Barred cuMemAllocManaged(address: &mut usize, bytes: usize, _: u32) {
        require(bytes <= 4 * SETTINGS.memory, Status::CUDA_ERROR_OUT_OF_MEMORY)?;
        let pages = managed::pages(bytes, state.current()?);
        *address = state.allocate_here(Kind::Managed(pages), bytes)?;
    }
    Barred cuMemFree_v2(address: usize) {
        state.free(address, |kind| matches!(kind, Kind::Plain(_) | Kind::Pooled | Kind::Managed(_)))?;
    }
    Safe cuMemAllocAsync(address: &mut usize, bytes: usize, stream: usize) {
        let stream = state.stream(stream)?;
        state.check_capture_mode_unless_captured("cuMemAllocAsync", stream)?;
        let card = state.streams[&stream].card;
        *address = if bytes == 0 { 0 } else { state.allocate(card, Kind::Pooled, bytes)? };
    }
    Safe cuMemFreeAsync(address: usize, stream: usize) {
        if address != 0 {
            let key = state.stream(stream)?;
            state.check_capture_mode_unless_captured("cuMemFreeAsync", key)?;
            require(state.regions.contains_key(&address), INVALID_VALUE)?;
            state.submit(stream, |_, _| Ok(super::Work::Free(address)))?;
        }
    }

    Barred cuMemHostAlloc(address: &mut usize, bytes: usize, flags: u32) {
        *address = state.allocate_here(Kind::Pinned { flags, registered: false }, bytes)?;
    }
    Barred cuMemFreeHost(address: usize) {
        state.free(address, |kind| matches!(kind, Kind::Pinned { registered: false, .. }))?;
    }
    Barred cuMemHostRegister_v2(host: usize, bytes: usize, _: u32) {
        let card = state.check_health(state.current()?)?;
        require(bytes > 0, INVALID_VALUE)?;
        let taken = state.overlaps(host..host + bytes);
        require(!taken, Status::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)?;
        let kind = Kind::Pinned { flags: 0, registered: true };
        state.regions.insert(host, Region { kind, card, bytes, host, access: 0, _owned: vec![] });
    }
    Barred cuMemHostUnregister(address: usize) {
        require(state.regions.contains_key(&address), Status::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED)?;
        state.free(address, |kind| matches!(kind, Kind::Pinned { registered: true, .. }))?;
    }
    Safe cuMemHostGetDevicePointer_v2(address: &mut usize, host: usize, _: u32) {
        state.current()?;
        state.region(host).filter(|(start, it)| *start == it.host).ok_or(INVALID_VALUE)?;
        *address = host;
    }
    Safe cuMemHostGetFlags(found: &mut u32, host: usize) {
        match state.region(host).map(|(_, region)| &region.kind) {
            Some(Kind::Pinned { flags, .. }) => *found = *flags,
            _ => return Err(INVALID_VALUE),
        }
    }

    Barred cuArray3DCreate_v2(array: &mut usize, shape: &CUDA_ARRAY3D_DESCRIPTOR) {
        let channel = match shape.Format {
            Format::CU_AD_FORMAT_UNSIGNED_INT8 | Format::CU_AD_FORMAT_SIGNED_INT8 => 1,
            Format::CU_AD_FORMAT_UNSIGNED_INT16 | Format::CU_AD_FORMAT_SIGNED_INT16 => 2,
            _ => 4,
        };
        let (row, rows) = (shape.Width * channel * shape.NumChannels as usize, shape.Height.max(1));
        *array = state.allocate_here(Kind::Array { row, rows }, row * rows * shape.Depth.max(1))?;
    }
    Barred cuArrayDestroy(array: usize) {
        state.free(array, |kind| matches!(kind, Kind::Array { .. }))?;
    }
    Barred cuTexObjectCreate(texture: &mut usize, _: usize, _: usize, _: usize) {
        *texture = state.create(Object::Texture)?;
    }
    Barred cuTexObjectDestroy(texture: usize) { state.destroy(texture)? }

    Safe cuMemGetAllocationGranularity(bytes: &mut usize, _: usize, _: u32) {
        are_granules(&[])?;
        *bytes = GRANULE;
    }
    Barred cuMemAddressReserve(address: &mut usize, bytes: usize, align: usize, _: usize, _: u64) {
        are_granules(&[bytes])?;
        require(align <= GRANULE, Status::CUDA_ERROR_NOT_SUPPORTED)?;
        let pages = Pages::addresses(bytes)?;
        *address = pages.start;
        state.reservations.insert(pages.start, pages);
    }
    Barred cuMemAddressFree(address: usize, bytes: usize) {
        let is_whole = state.reservations.get(&address).is_some_and(|pages| pages.bytes == bytes);
        require(is_whole && !state.overlaps(address..address + bytes), INVALID_VALUE)?;
        state.reservations.remove(&address);
    }
    Barred cuMemCreate(handle: &mut usize, bytes: usize, place: &CUmemAllocationProp, _: u64) {
        are_granules(&[bytes])?;
        let card = state.card(place.location.id)?;
        let pages = state.take(card, bytes)?;
        *handle = state.new_handle();
        state.physical.insert(*handle, (card, pages));
    }
    Barred cuMemRelease(handle: usize) { state.physical.remove(&handle).ok_or(INVALID_VALUE)?; }
    Barred cuMemMap(address: usize, bytes: usize, offset: usize, handle: usize, _: u64) {
        are_granules(&[address, bytes])?;
        let (card, pages) = state.physical.get(&handle).cloned().ok_or(INVALID_VALUE)?;
        require(offset == 0 && bytes == pages.bytes, Status::CUDA_ERROR_NOT_SUPPORTED)?;
        let range = address..address + bytes;
        require(state.is_reserved(range.clone()) && !state.overlaps(range), INVALID_VALUE)?;
        let (kind, host) = (Kind::Mapped, pages.start);
        state.regions.insert(address, Region { kind, card, bytes, host, access: 0, _owned: vec![pages] });
    }
    Barred cuMemSetAccess(address: usize, bytes: usize, list: *const CUmemAccessDesc, count: usize) {
        // SAFETY: the caller gives that many.
        for grant in unsafe { slice::from_raw_parts(list, count) } {
            let card = state.card(grant.location.id)?;
            for start in state.mappings(address, bytes)? {
                let region = state.regions.get_mut(&start).expect("it was just found");
                require(region.card == card || SETTINGS.peers, Status::CUDA_ERROR_INVALID_DEVICE)?;
                region.access = region.access & !(1 << card) | u8::from(grant.flags.0 != 0) << card;
            }
        }
    }
    Barred cuMemUnmap(address: usize, bytes: usize) {
        state.mappings(address, bytes)?.iter().for_each(|start| _ = state.regions.remove(start));
    }

    Barred cuIpcGetMemHandle(handle: &mut IpcHandle, address: usize) {
        let start = state.region(address).ok_or(INVALID_VALUE)?.0;
        let region = state.regions.get_mut(&start).expect("it was just found");
        if matches!(region.kind, Kind::Plain(None)) {
            // SAFETY: the descriptor is new, and the lock keeps all work off the region's bytes.
            let (file, bytes) = unsafe {
                let descriptor = libc::memfd_create(c"stand-in".as_ptr(), libc::MFD_CLOEXEC);
                require(descriptor >= 0, Status::CUDA_ERROR_OPERATING_SYSTEM)?;
                (File::from_raw_fd(descriptor), slice::from_raw_parts(pointer(region.host), region.bytes))
            };
            file.write_all_at(bytes, 0).map_err(|_| Status::CUDA_ERROR_OPERATING_SYSTEM)?;
            back_with(region, file);
        }
        let Kind::Plain(Some(file)) = &region.kind else { return Err(INVALID_VALUE) };
        handle.0 = [process::id() as usize, file.as_raw_fd() as usize, region.bytes, 0, 0, 0, 0, 0];
    }
    Barred cuIpcOpenMemHandle_v2(address: &mut usize, handle: IpcHandle, _: u32) {
        let [owner, descriptor, bytes, ..] = handle.0;
        require(owner != process::id() as usize, Status::CUDA_ERROR_INVALID_CONTEXT)?;
        let file = File::options().read(true).write(true).open(format!("/proc/{owner}/fd/{descriptor}"));
        let file = file.map_err(|_| INVALID_HANDLE)?;
        *address = state.allocate_here(Kind::Plain(None), bytes)?;
        back_with(state.regions.get_mut(address).expect("it was just made"), file);
    }
    Barred cuIpcCloseMemHandle(address: usize) {
        state.free(address, |kind| matches!(kind, Kind::Plain(Some(_))))?;
    }

    Safe cuMemGetAddressRange_v2(start: &mut usize, bytes: &mut usize, address: usize) {
        let found = state.region(address).ok_or(Status::CUDA_ERROR_NOT_FOUND)?;
        (*start, *bytes) = (found.0, found.1.bytes);
    }
    Safe cuPointerGetAttributes(count: u32, names: *const Attribute, values: *const usize, address: usize) {
        for index in 0..count as usize {
            // SAFETY: the caller gives that many of each, and each value has its attribute's size.
            unsafe {
                let answer = describe(&state, address, *names.add(index))?;
                pointer(*values.add(index)).copy_from(answer.as_ptr(), answer.len());
            }
        }
    }
}

/// The bytes of one attribute of an address.
fn describe(state: &State, address: usize, name: Attribute) -> Result<Vec<u8>> {
    let region = state.region(address).map(|(_, region)| region);
    let (kind, card) = (region.map(|it| &it.kind), region.map(|it| it.card));
    let word = |value: u32| value.to_ne_bytes().to_vec();
    Ok(match name {
        Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => word(match kind {
            None => 0,
            Some(Kind::Pinned { .. }) => CUmemorytype::CU_MEMORYTYPE_HOST.0,
            Some(_) => CUmemorytype::CU_MEMORYTYPE_DEVICE.0,
        }),
        Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED => {
            word(matches!(kind, Some(Kind::Managed(_))).into())
        }
        Attribute::CU_POINTER_ATTRIBUTE_MAPPED => word(region.is_some().into()),
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
            word(card.map_or(-2, |card| card as i32) as u32)
        }
        Attribute::CU_POINTER_ATTRIBUTE_CONTEXT => {
            let card = card.filter(|_| !matches!(kind, Some(Kind::Mapped | Kind::Pooled)));
            card.map_or(0, context_of).to_ne_bytes().to_vec()
        }
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER => {
            let asker = |region: &Region| Agent::Kernel(state.current().unwrap_or(region.card));
            let in_reach = region.is_some_and(|region| state.may_touch(asker(region), region));
            if in_reach { address } else { 0 }.to_ne_bytes().to_vec()
        }
        _ => return Err(INVALID_VALUE),
    })
}
