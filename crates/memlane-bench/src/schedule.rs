//! The jobs that a command line stands for: each a group, with one setting of the staging.

#![forbid(unsafe_code)]

use anyhow::Result;

use crate::groups::{self, Group};
use crate::options::{Options, Staging};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) group: &'static Group,
    pub(crate) staging: Staging,
}

pub(crate) fn jobs(options: &Options) -> Result<Vec<Job>> {
    let find = |names: &[String]| -> Result<Vec<_>> {
        names.iter().map(|name| groups::find(name)).collect()
    };
    let (mut chosen, skipped) = (find(&options.groups)?, find(&options.skip)?);
    if chosen.is_empty() {
        chosen.extend(groups::ALL.iter().filter(|group| !group.opt_in));
    }
    chosen.retain(|group| skipped.iter().all(|other| other.name != group.name));

    let mut jobs = Vec::new();
    for group in chosen {
        let swept = |values: &[usize]| match group.staged && !values.is_empty() {
            true => values.iter().copied().map(Some).collect(),
            false => vec![None],
        };
        for threads in swept(&options.staging_threads) {
            for limit in swept(&options.staging_limit) {
                jobs.push(Job { group, staging: Staging { threads, limit } });
            }
        }
    }
    Ok(jobs)
}
