//! The cores that threads may run on.
//!
//! Linux keeps an affinity for each thread, and none for the process. A program may tie any of its threads
//! to one core, the first too. So the process's cores are taken to be those that any of its threads has.
//! If that is a single core, the only thread has probably tied itself, and they are those that the process
//! started with.

pub(crate) use system::Cores;

#[cfg(target_os = "linux")]
mod system {
    use std::os::unix::thread::JoinHandleExt;
    use std::sync::OnceLock;
    use std::thread::JoinHandle;

    /// A bit for each of up to 4,096 cores.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Cores([libc::c_ulong; 4096 / libc::c_ulong::BITS as usize]);

    static AT_START: OnceLock<Option<Cores>> = OnceLock::new();

    // SAFETY: the loader calls this before `main`, and it needs nothing but one system call.
    #[unsafe(link_section = ".init_array")]
    #[used]
    static NOTE_START: extern "C" fn() = {
        extern "C" fn note_start() {
            let _ = AT_START.set(Cores::of_thread(0));
        }
        note_start
    };

    impl Cores {
        /// 0 is the calling thread.
        fn of_thread(id: libc::pid_t) -> Option<Self> {
            let mut cores = Self([0; 4096 / libc::c_ulong::BITS as usize]);
            // SAFETY: the pointer is valid for writing the size that is given.
            let status = unsafe {
                libc::sched_getaffinity(id, size_of::<Self>(), cores.0.as_mut_ptr().cast())
            };
            (status == 0).then_some(cores)
        }

        /// The process's cores, if this thread lacks some of them.
        pub(crate) fn of_process_if_wider() -> Option<Self> {
            let own = Self::of_thread(0)?;
            let listed = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
            let ids = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            // The first thread's id is the process's, which is known even without `/proc`.
            let ids = ids.chain(std::process::id().try_into());
            let mut all = ids.filter_map(Self::of_thread).fold(own, Self::union);
            if all.0.iter().map(|word| word.count_ones()).sum::<u32>() == 1 {
                all = AT_START.get().copied().flatten().map_or(all, |start| all.union(start));
            }
            (all != own).then_some(all)
        }

        fn union(self, other: Self) -> Self {
            Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
        }

        /// Lets this thread run on these cores. If the system refuses, it keeps its own.
        pub(crate) fn adopt(&self) {
            // SAFETY: the pointer is valid for reading the size that is given.
            unsafe { libc::sched_setaffinity(0, size_of::<Self>(), self.0.as_ptr().cast()) };
        }

        /// The same for another thread, which need not get a turn on its old core first.
        pub(crate) fn give_to(&self, thread: &JoinHandle<()>) {
            let id = thread.as_pthread_t() as libc::pthread_t;
            // SAFETY: as above, and a thread's id is valid until it is joined or detached.
            unsafe { libc::pthread_setaffinity_np(id, size_of::<Self>(), self.0.as_ptr().cast()) };
        }
    }
}

/// Elsewhere a new thread has all the process's cores, whichever thread starts it.
#[cfg(not(target_os = "linux"))]
mod system {
    pub(crate) struct Cores;

    impl Cores {
        pub(crate) fn of_process_if_wider() -> Option<Self> {
            None
        }

        pub(crate) fn adopt(&self) {}

        pub(crate) fn give_to(&self, _: &std::thread::JoinHandle<()>) {}
    }
}
