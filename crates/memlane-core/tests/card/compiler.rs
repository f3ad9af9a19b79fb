//! A real NVRTC, with and without a card.

use memlane_core::nvrtc::Compiler;
use memlane_core::{ErrorKind, Result};

use crate::fixture::{Card, FOUR_THREADS};
use crate::work::argument;

const SOURCE: &str = include_str!("kernels/probe.cu");

pub(crate) const TESTS: crate::Tests<Compiler> =
    crate::tests![a_known_card_gets_a_cubin_and_a_newer_one_ptx, bad_source_gives_the_log];
pub(crate) const CARD_TESTS: crate::Tests<(Card, Compiler)> = crate::tests![compiled_source_runs];

fn a_known_card_gets_a_cubin_and_a_newer_one_ptx(compiler: &Compiler) -> Result<()> {
    let compile =
        |card| compiler.compile(SOURCE, "probe.cu", &[&compiler.architecture_option(card)?]);
    assert!(compile((8, 0))?.image().starts_with(b"\x7fELF"));
    let newer = compile((99, 0))?;
    assert!(newer.cubin.is_none() && newer.ptx.contains(".entry add"));
    assert_eq!(compile((2, 0)).unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

fn bad_source_gives_the_log(compiler: &Compiler) -> Result<()> {
    let error = compiler.compile("__global__ void f() { nonsense; }", "bad.cu", &[]).unwrap_err();
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Compile);
    assert!(message.contains("bad.cu(1)") && message.contains("nonsense"), "{message}");
    assert_eq!(
        compiler.compile("a\0b", "bad.cu", &[]).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    Ok(())
}

fn compiled_source_runs((card, compiler): &(Card, Compiler)) -> Result<()> {
    let &Card { cuda, device, scratch, stream, .. } = card;
    let target = compiler.architecture_option(cuda.compute_capability(device)?)?;
    let compiled = compiler.compile(SOURCE, "probe.cu", &[&target])?;
    card.write(scratch, &[1, 2, 3, 4])?;
    unsafe {
        let module = cuda.module_load(compiled.image())?;
        cuda.launch(
            cuda.module_function(module, "add")?,
            FOUR_THREADS,
            &[argument(&scratch), argument(&1_u32)],
            stream,
        )?;
        assert_eq!(card.read(scratch)?, [2, 3, 4, 5]);
        cuda.module_unload(module)
    }
}
