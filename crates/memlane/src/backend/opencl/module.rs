//! The user's OpenCL C: building it, and finding its kernels.

use std::ffi::CString;
use std::ptr;

use memlane_core::opencl::{Kernel, Program};
use memlane_core::{Error, ErrorKind, Result};

use super::Session;
use super::params::{self, Role};
use crate::backend::{BackendKind, Code, Function, ModuleId, Param, unsupported};
use crate::sync::Mutex;

/// What a [`ModuleId`] points at.
struct Built {
    program: Program,
    /// Each is made once, and stays in its box until the module is unloaded.
    #[allow(clippy::vec_box, reason = "functions hold the addresses")]
    entries: Mutex<Vec<Box<Entry>>>,
}

/// What a [`Function`]'s handle points at.
pub(super) struct Entry {
    pub(super) name: String,
    /// A kernel holds the arguments of its next launch, so launches take turns.
    pub(super) kernel: Mutex<Kernel>,
    /// One for each parameter in the source.
    pub(super) roles: Vec<Role>,
    params: Option<Vec<Param>>,
}

pub(super) fn load(session: &Session, code: Code<'_>) -> Result<ModuleId> {
    let Code::Source { text, options } = code else {
        let feature = "PTX, cubins or fatbins; give OpenCL C to `Module::compile`";
        return Err(unsupported(BackendKind::OpenCl, feature));
    };
    // An empty string is no source at all to some drivers.
    let source = c_string("the source", &format!("{text}\n"))?;
    let options = [options, &["-cl-kernel-arg-info"]].concat().join(" ");
    let options = c_string("an option", &options)?;
    // SAFETY: the context is live, and the program is ours until it is released or handed out.
    let program = unsafe {
        let program = Program::from_source(session.context, &source)?;
        if let Err(error) = program.build(session.device, &options) {
            let log = program.log(session.device).unwrap_or_default();
            let _ = program.release();
            return Err(match error.kind() {
                ErrorKind::Compile => Error::new(ErrorKind::Compile, format!("{error}\n{log}")),
                _ => error,
            });
        }
        program
    };
    let built = Box::new(Built { program, entries: Mutex::default() });
    Ok(ModuleId(Box::into_raw(built).expose_provenance()))
}

fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text)
        .map_err(|_| Error::new(ErrorKind::InvalidArgument, format!("{what} holds a NUL byte")))
}

/// # Safety
/// `id` came from [`load`], and nothing needs it any more.
pub(super) unsafe fn unload(id: ModuleId) -> Result<()> {
    // SAFETY: the handle is a leaked box of this type, which owns the program and its kernels.
    unsafe {
        let mut built = Box::from_raw(ptr::with_exposed_provenance_mut::<Built>(id.0));
        let kernels = built.entries.get_mut().iter().map(|entry| entry.kernel.lock().release());
        kernels.fold(Ok(()), Result::and).and(built.program.release())
    }
}

/// # Safety
/// `id` came from [`load`], and is still loaded.
pub(super) unsafe fn find(id: ModuleId, name: &str) -> Result<Function> {
    // SAFETY: the handle is a leaked box of this type.
    let built = unsafe { &*ptr::with_exposed_provenance::<Built>(id.0) };
    let mut entries = built.entries.lock();
    let at = entries.iter().position(|entry| entry.name == name).unwrap_or(entries.len());
    if at == entries.len() {
        // SAFETY: the program is live.
        entries.push(Box::new(unsafe { create_entry(built.program, name) }?));
    }
    let entry = &*entries[at];
    let handle = ptr::from_ref(entry).expose_provenance();
    Ok(Function { handle, host: None, params: entry.params.clone() })
}

/// # Safety
/// The program is live.
unsafe fn create_entry(program: Program, name: &str) -> Result<Entry> {
    // SAFETY: the caller's promise, and the kernel is new.
    unsafe {
        let names = program.kernel_names()?;
        if !names.iter().any(|known| known == name) {
            let message = format!("the module has no kernel `{name}`; it has {names:?}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let kernel = Kernel::create(program, &c_string("the kernel's name", name)?)?;
        let (roles, params) = params::describe(kernel).inspect_err(|_| drop(kernel.release()))?;
        Ok(Entry { name: name.to_owned(), kernel: Mutex::new(kernel), roles, params })
    }
}
