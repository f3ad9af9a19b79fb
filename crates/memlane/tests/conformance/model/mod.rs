//! Seeded random programs, compared with plain vectors that change in the order of the calls.
//!
//! Threads share the objects behind read-write locks, as safe code would have to, so the order of
//! the calls on each object is known whatever the threads do.

mod actor;
mod graphs;
mod lives;
mod offload;
mod steps;
mod world;

use memlane::testing::Safeguard;

use crate::harness::*;
use world::Program;

tests![
    random_programs_match_the_model,
    random_programs_match_the_model_on_several_threads,
    random_programs_match_the_model_when_memory_is_short,
    random_programs_match_the_model_under_adversarial_schedules.on(&[Cpu]),
    random_programs_match_the_model_while_pages_come_and_go.on(&[Cpu, Cuda]),
    forgetting_objects_only_leaks.unclean(),
    // These race on purpose, which a sanitizer would rightly report.
    removing_the_wait_for_reads_is_caught.on(&[Cpu]).when(is_unwatched).isolated(),
    removing_the_wait_for_writes_is_caught.on(&[Cpu]).when(is_unwatched).isolated(),
    removing_a_recycled_blocks_uses_is_caught.on(&[Cpu]).when(is_unwatched).isolated(),
    removing_the_wait_before_unmapping_is_caught.on(&[Cpu]).when(is_unwatched),
    a_program_gives_back_all_that_it_took.when(Usage::can_be_measured).isolated(),
    a_long_run_gives_no_wrong_byte_and_leaks_nothing.when(is_long_run_wanted).isolated(),
];

/// Managed memory and registrations are slow to make on a card, so they are the rarer.
const MIXED: &[Kind] = {
    use Kind::*;
    &[
        Device, Device, Device, Device, Device, PageLocked, PageLocked, Managed, Mirrored,
        Registered, Borrowed,
    ]
};
const NO_MIRRORS: &[Kind] = &[Kind::Device, Kind::Managed, Kind::PageLocked, Kind::Registered];
const POOLED: &[Kind] = &[Kind::Device, Kind::Device, Kind::PageLocked];
const MIRRORS: &[Kind] = &[Kind::Device, Kind::Mirrored, Kind::Mirrored, Kind::PageLocked];

fn program(seed: u64) -> Program {
    Program {
        seed,
        operations: scaled(2000).max(200),
        threads: 1,
        kinds: MIXED,
        adversary: false,
        limit: None,
        cache_limit: None,
        forgets: false,
        frees: true,
        without: None,
    }
}

fn random_programs_match_the_model(ctx: &Context) -> Outcome {
    let mut programs = (0..).zip([MIXED, NO_MIRRORS, MIRRORS]);
    programs.try_for_each(|(seed, kinds)| Program { kinds, ..program(seed) }.run(ctx.device()))
}

fn random_programs_match_the_model_on_several_threads(ctx: &Context) -> Outcome {
    for (seed, threads, kinds) in [(10, 2, MIRRORS), (11, 8, MIXED)] {
        let operations = 2 * program(seed).operations;
        Program { threads, kinds, operations, ..program(seed) }.run(ctx.device())?;
    }
    Ok(())
}

/// Only a pool that is short of memory hands out blocks that another stream still uses.
fn random_programs_match_the_model_when_memory_is_short(ctx: &Context) -> Outcome {
    for (seed, threads) in [(20, 1), (21, 4)] {
        Program { threads, limit: Some(32 * KIB), ..program(seed) }.run(ctx.device())?;
    }
    Ok(())
}

fn random_programs_match_the_model_under_adversarial_schedules(ctx: &Context) -> Outcome {
    for turn in 0..scaled(24).max(3) {
        let program = Program {
            adversary: true,
            kinds: [MIXED, NO_MIRRORS, MIRRORS][turn % 3],
            threads: [1, 4][turn / 3 % 2],
            limit: [None, Some(32 * KIB)][turn / 6 % 2],
            ..program(100 + turn as u64)
        };
        program.run(ctx.device())?;
    }
    Ok(())
}

/// Pages are unmapped after each drop, or to make room, or they move between streams.
fn random_programs_match_the_model_while_pages_come_and_go(ctx: &Context) -> Outcome {
    let adversary = ctx.device().backend() == Cpu;
    let limits = [(None, Some(0)), (Some(48 * MIB), None), (Some(12 * MIB), Some(2 * MIB))];
    for (seed, (limit, cache_limit)) in (50..).zip(limits) {
        for threads in [1, 4] {
            Program { adversary, threads, limit, cache_limit, kinds: POOLED, ..program(seed) }
                .run(ctx.device())?;
        }
    }
    Ok(())
}

fn forgetting_objects_only_leaks(ctx: &Context) -> Outcome {
    let adversary = ctx.device().backend() == Cpu;
    Program { forgets: true, adversary, threads: 2, ..program(30) }.run(ctx.device())
}

/// Finds a program that is right with `safeguard`, and gives a wrong byte without it.
fn is_caught(device: &Device, safeguard: Safeguard) -> Outcome {
    for seed in 0..50 {
        // Nothing goes back to the system meanwhile, so a lapse is a wrong byte and not a signal.
        let sound = Program { adversary: true, frees: false, kinds: POOLED, ..program(seed) };
        sound.run(device)?;
        if let Err(failure) = (Program { without: Some(safeguard), ..sound }).run(device) {
            assert!(failure.to_string().contains("wrong"), "{failure}");
            return Ok(());
        }
    }
    panic!("no program noticed the lack of {safeguard:?}");
}

fn removing_the_wait_for_reads_is_caught(ctx: &Context) -> Outcome {
    is_caught(ctx.device(), Safeguard::WaitForReads)
}

fn removing_the_wait_for_writes_is_caught(ctx: &Context) -> Outcome {
    is_caught(ctx.device(), Safeguard::WaitForWrites)
}

fn removing_a_recycled_blocks_uses_is_caught(ctx: &Context) -> Outcome {
    is_caught(ctx.device(), Safeguard::InheritUses)
}

/// Work that finds its page unmapped ends the process, so the programs run in another.
fn removing_the_wait_before_unmapping_is_caught(ctx: &Context) -> Outcome {
    const PASSED: &str = "right with the wait";
    if !is_child() {
        let output = rerun().output()?;
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(said.contains(PASSED), "{output:?}");
        assert!(!output.status.success(), "no program noticed the lack of the wait");
        #[cfg(unix)]
        {
            let signal = std::os::unix::process::ExitStatusExt::signal(&output.status);
            assert!(
                matches!(signal, Some(libc::SIGSEGV | libc::SIGBUS)) || said.contains("wrong"),
                "{output:?}"
            );
        }
        return Ok(());
    }
    #[cfg(unix)]
    // SAFETY: this only keeps the crash from leaving a core file.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 })
    };
    let sound = |seed| Program {
        adversary: true,
        frees: false,
        cache_limit: Some(0),
        kinds: POOLED,
        ..program(seed)
    };
    (0..2).try_for_each(|seed| sound(seed).run(ctx.device()))?;
    println!("{PASSED}");
    let without = Some(Safeguard::WaitBeforeUnmap);
    let outcome = (0..50).try_for_each(|seed| Program { without, ..sound(seed) }.run(ctx.device()));
    outcome.inspect_err(|failure| println!("{failure}"))
}

/// Returns what the process held before and after `programs`.
fn run_measured(device: &Device, programs: &[Program]) -> Outcome<[Usage; 2]> {
    Usage::make_exact();
    // Drivers start threads and open files at their first use of a feature, and keep them.
    Program { threads: programs[0].threads, ..program(40) }.run(device)?;
    let before = Usage::now(device)?;
    programs.iter().try_for_each(|program| program.run(device))?;
    Ok([before, before.assert_regained(device)?])
}

fn a_program_gives_back_all_that_it_took(ctx: &Context) -> Outcome {
    run_measured(ctx.device(), &[Program { threads: 3, ..program(41) }]).map(drop)
}

fn is_long_run_wanted(device: &Device) -> bool {
    number("MEMLANE_TEST_OPERATIONS").is_some() && Usage::can_be_measured(device)
}

fn a_long_run_gives_no_wrong_byte_and_leaks_nothing(ctx: &Context) -> Outcome {
    let operations = number("MEMLANE_TEST_OPERATIONS").unwrap_or(0) as usize;
    let threads = number("MEMLANE_TEST_THREADS").unwrap_or(4).max(1) as usize;
    let seed = number("MEMLANE_TEST_SEED").unwrap_or(1);
    let half = Program { operations: operations.div_ceil(2), threads, ..program(seed) };
    let adversary = ctx.device().backend() == Cpu;
    let halves = [half, Program { adversary, limit: Some(4 * MIB), seed: !seed, ..half }];
    let [before, after] = run_measured(ctx.device(), &halves)?;
    println!("{operations} operations on {threads} threads, seed {seed}");
    println!("before: {before:?}\nafter:  {after:?}");
    assert!(after.resident <= before.resident + 64 * MIB, "host memory did not come back");
    Ok(())
}
