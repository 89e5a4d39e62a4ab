//! weir against itself: ten times the records, and a thousand partitions with nothing to do.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use weir_log::Codec;

use super::cleaning::first_pass;
use crate::Options;
use crate::brokers::Weir;
use crate::report::{Against, Report, Unit};
use crate::workload::{Keys, Workload};

pub fn run(options: &Options, scratch: &Path, report: &mut Report) -> Result<()> {
    for (what, keys) in [("churn", Keys::Churn), ("distinct keys", Keys::Distinct), ("one key", Keys::One)] {
        let [small, large] = [1, 10].map(|times| Workload::write(scratch, keys, times * options.records, Codec::None));
        let (small, large) = (small?, large?);
        report.repeat(options.runs.min(2), |_, report| {
            let (base, grown) =
                (first_pass(options, scratch, &small, None)?, first_pass(options, scratch, &large, None)?);
            let each = 1e6 / f64::from(options.records);
            let against = Against::Other("at a tenth", base.seconds * each);
            report.add(
                format!("Ten times the size, {what}: a record"),
                Unit::Micros,
                grown.seconds * each / 10.0,
                against,
            );
            let against = Against::Other("at a tenth", base.peak_megabytes);
            report.add(format!("Ten times the size, {what}: memory"), Unit::Megabytes, grown.peak_megabytes, against);
            Ok(())
        })?;
    }

    // At full size, long enough for the cleaner to look at each partition once in each run.
    let idle = Duration::from_secs(15).min(Duration::from_micros(4 * u64::from(options.records)));
    let settings = "topics.t = { partitions = 1000, cleanup.policy = 'compact' }";
    let mut weir = Weir::new(&options.weir, scratch, settings)?;
    let broker = weir.start()?;
    report.repeat(options.runs.min(2), |_, report| {
        let ((), cost) = broker.measure(|| {
            std::thread::sleep(idle);
            Ok(())
        })?;
        report.add("1,000 idle partitions: a core", Unit::Percent, 100.0 * cost.cpu / cost.seconds, Against::Nothing);
        Ok(())
    })
}
