//! Slices of a checkpoint's tensors, loaded into memory that cudarc owns.

use anyhow::Result;
use memlane::ErrorKind;
use memlane::checkpoint::{Checkpoint, Dtype};
use memlane_cudarc::FileLoader;
use tempfile::TempDir;

use crate::{Card, CardTest, Tests, assert_refused, tests};

pub(crate) const TESTS: Tests<CardTest> = tests![
    shards_and_conversions_load_as_one_job_with_progress,
    views_are_filled_and_nothing_around_them,
    a_target_of_the_wrong_size_is_refused_and_changes_nothing,
];

const ROWS: usize = 700;
const COLUMNS: usize = 1000;

/// `matrix` counts up from 0 in f32, and `halves` is the f16 values 1, 2 and -0.5.
fn checkpoint() -> Result<(TempDir, Checkpoint)> {
    let (folder, end) = (tempfile::tempdir()?, 4 * ROWS * COLUMNS);
    let header = format!(
        r#"{{"matrix":{{"dtype":"F32","shape":[{ROWS},{COLUMNS}],"data_offsets":[0,{end}]}},
        "halves":{{"dtype":"F16","shape":[3],"data_offsets":[{end},{}]}}}}"#,
        end + 6,
    );
    let matrix: Vec<f32> = (0..ROWS * COLUMNS).map(|at| at as f32).collect();
    let parts: [&[u8]; 4] = [
        &(header.len() as u64).to_le_bytes(),
        header.as_bytes(),
        bytemuck::cast_slice(&matrix),
        bytemuck::cast_slice(&[0x3c00_u16, 0x4000, 0xb800]),
    ];
    std::fs::write(folder.path().join("model.safetensors"), parts.concat())?;
    let checkpoint = Checkpoint::open(&folder)?;
    Ok((folder, checkpoint))
}

fn shards_and_conversions_load_as_one_job_with_progress(card: &Card) -> Result<()> {
    let (_folder, checkpoint) = checkpoint()?;
    let matrix = checkpoint.slice("matrix")?;
    let slices = [matrix.shard(1, 1, 2)?, checkpoint.slice("halves")?.convert(Dtype::F32)?, matrix];
    let total: u64 = slices.iter().map(|slice| slice.bytes()).sum();
    let numbers = |keep: fn(&usize) -> bool| -> Vec<f32> {
        (0..ROWS * COLUMNS).filter(keep).map(|at| at as f32).collect()
    };
    let expected =
        [numbers(|at| at % COLUMNS >= COLUMNS / 2), vec![1.0, 2.0, -0.5], numbers(|_| true)];
    for ((name, stream), direct) in card.streams()?.into_iter().zip([false, true, false]) {
        let mut reports = Vec::new();
        let loaded = FileLoader::new(&stream)
            .direct_io(direct)
            .on_progress(|done, total| reports.push((done, total)))
            .load_slices::<f32>(&slices)?;
        assert!(reports.is_sorted() && reports.iter().all(|report| report.1 == Some(total)));
        assert_eq!(reports.last(), Some(&(total, Some(total))));
        for (loaded, expected) in loaded.iter().zip(&expected) {
            assert!(stream.clone_dtoh(loaded)? == *expected, "on {name}");
        }
    }
    Ok(())
}

fn views_are_filled_and_nothing_around_them(card: &Card) -> Result<()> {
    let ((_folder, checkpoint), stream) = (checkpoint()?, card.theirs.new_stream()?);
    let mut fused = stream.clone_htod(&[9_f32; 8])?;
    let (mut low, mut high) = fused.split_at_mut(4);
    let column = checkpoint.slice("matrix")?.narrow(0, 1..3)?.narrow(1, 5..6)?;
    let halves = checkpoint.slice("halves")?.convert(Dtype::F32)?;
    let pairs = [(halves, high.slice_mut(..3)), (column, low.slice_mut(1..3))];
    FileLoader::new(&stream).load_slices_into(pairs)?;
    assert_eq!(stream.clone_dtoh(&fused)?, [9.0, 1005.0, 2005.0, 9.0, 1.0, 2.0, -0.5, 9.0]);
    Ok(())
}

fn a_target_of_the_wrong_size_is_refused_and_changes_nothing(card: &Card) -> Result<()> {
    let ((_folder, checkpoint), stream) = (checkpoint()?, card.theirs.new_stream()?);
    let (halves, mut loader) = (checkpoint.slice("halves")?, FileLoader::new(&stream));
    let mut slice = stream.clone_htod(&[9_u16; 7])?;
    let (fits, too_long) = slice.split_at_mut(3);
    let loaded = loader.load_slices_into([(halves.clone(), fits), (halves.clone(), too_long)]);
    assert_refused(loaded, ErrorKind::LengthMismatch, "halves");
    assert_eq!(stream.clone_dtoh(&slice)?, [9; 7]);
    assert_refused(loader.load_slices::<u32>(&[halves]), ErrorKind::InvalidArgument, "halves");
    Ok(())
}
