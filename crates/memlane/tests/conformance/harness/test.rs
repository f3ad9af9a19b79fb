//! A test's entry in the suite: its body, and where and how it runs.

use memlane::prelude::*;

use super::{Outcome, settings, stand_in};

/// Lists a topic's tests, each a `fn(&Context) -> Outcome` that gets a fresh context. Any of
/// [`Test`]'s options may follow a name.
///
/// ```ignore
/// tests![zeros_are_zeros, a_trap_is_fatal.on(&[Cpu, Cuda]).unclean()];
/// ```
macro_rules! tests {
    ($($name:ident $(.$option:ident($($argument:expr),*))*),* $(,)?) => {$(
        inventory::submit! {
            $crate::harness::Test::new(module_path!(), stringify!($name), $name)
                $(.$option($($argument),*))*
        }
    )*};
}
pub(crate) use tests;

inventory::collect!(Test);

pub(crate) struct Test {
    module: &'static str,
    promise: &'static str,
    pub(super) body: fn(&Context) -> Outcome,
    backends: Option<&'static [BackendKind]>,
    condition: Option<fn(&Device) -> bool>,
    gated: bool,
    needs_a_card: bool,
    /// The settings, if the test needs the stand-in driver.
    pub(super) stand_in: Option<&'static [(&'static str, &'static str)]>,
    pub(super) isolated: bool,
    pub(super) unclean: bool,
}

impl Test {
    pub(crate) const fn new(
        module: &'static str,
        promise: &'static str,
        body: fn(&Context) -> Outcome,
    ) -> Self {
        Self {
            module,
            promise,
            body,
            backends: None,
            condition: None,
            gated: false,
            needs_a_card: false,
            stand_in: None,
            isolated: false,
            unclean: false,
        }
    }

    /// Applies to these backends only.
    pub(crate) const fn on(self, backends: &'static [BackendKind]) -> Self {
        Self { backends: Some(backends), ..self }
    }

    /// Applies only to a device that `condition` accepts.
    pub(crate) const fn when(self, condition: fn(&Device) -> bool) -> Self {
        Self { condition: Some(condition), ..self }
    }

    /// Applies only where a [gate](super::Kernels::gate) stays shut until it is opened.
    pub(crate) const fn gated(self) -> Self {
        Self { gated: true, ..self }
    }

    /// Does not apply to the stand-in driver, which runs only the kernels that it has twins of.
    pub(crate) const fn needs_a_card(self) -> Self {
        Self { needs_a_card: true, ..self }
    }

    /// Runs on the stand-in driver, even beside a real one, in a process of its own that has these
    /// `STAND_IN_` variables.
    pub(crate) const fn on_stand_in(self, with: &'static [(&'static str, &'static str)]) -> Self {
        Self { stand_in: Some(with), ..self.on(&[BackendKind::Cuda]).isolated() }
    }

    /// Runs on the main thread of a process of its own, which must exit with success.
    pub(crate) const fn isolated(self) -> Self {
        Self { isolated: true, ..self }
    }

    /// Leaks or kills the device on purpose. It is isolated, and kept from tools that would object.
    pub(crate) const fn unclean(self) -> Self {
        Self { unclean: true, ..self.isolated() }
    }

    pub(super) fn name(&self, backend: BackendKind) -> String {
        let topic = self.module.split_once("::").map_or(self.module, |(_, topic)| topic);
        format!("{backend}::{topic}::{}", self.promise)
    }

    /// `device` is `None` for a backend that should be there and is not.
    pub(super) fn applies(&self, backend: BackendKind, device: Option<&Device>) -> bool {
        let watched = settings::under_sanitizer() && backend != BackendKind::Cpu;
        let stands_in = backend == BackendKind::Cuda && stand_in::is_installed();
        self.backends.is_none_or(|backends| backends.contains(&backend))
            && !(self.needs_a_card && stands_in)
            && (self.stand_in.is_none() || stand_in::folder().is_some())
            && !(self.gated && (watched || backend == BackendKind::OpenCl))
            && !(self.unclean && watched)
            && self.condition.zip(device).is_none_or(|(condition, device)| condition(device))
    }
}
