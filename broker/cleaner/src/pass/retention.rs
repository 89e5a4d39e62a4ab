//! The retention offset: how far `cleanup.policy = "delete"` has got.

use weir_log::{Offset, Segment, Size, Timestamp};

use super::Survey;
use crate::{Error, Failure, Job, Judge, Result, Retention, SegmentView};

/// Kafka's time and size rule. `partition_size` is that of `segment` and all later ones.
pub fn past_retention(limits: Retention, segment: &Segment, partition_size: Size, now: Timestamp) -> bool {
    limits.size.is_some_and(|most| partition_size - segment.size >= most)
        || limits.age.is_some_and(|most| segment.age(now) > most)
}

/// Moves `offset` over closed segments until one stays, which none below `trimmed_to` does. If one
/// stays because the policy failed, also says how.
pub fn advance(
    job: &Job<'_>,
    segments: &[Segment],
    mut offset: Offset,
    trimmed_to: Offset,
    now: Timestamp,
) -> Result<(Offset, Option<String>)> {
    let Some(limits) = job.config.retention else { return Ok((offset, None)) };
    let remaining = &segments[segments.partition_point(|segment| segment.base_offset < offset)..];
    let mut partition_size: Size = remaining.iter().map(|segment| segment.size).sum();
    let mut judge: Option<Box<dyn Judge>> = None;

    for segment in remaining.iter().take_while(|segment| segment.closed_at.is_some()) {
        job.permit.check()?;
        if segment.next_offset <= trimmed_to {
            offset = segment.next_offset;
            partition_size = partition_size - segment.size;
            continue;
        }
        if let (None, Some(policy)) = (&judge, job.policy) {
            judge = Some(policy.judge(job.partition).map_err(Error::Policy)?);
        }
        let past_retention = past_retention(limits, segment, partition_size, now);
        let view = SegmentView { now, segment, past_retention, partition_size, groups: job.groups };
        let failed =
            |cause: String| format!("delete_segment failed on the segment at offset {}: {cause}", segment.base_offset);
        match judge.as_mut().map_or(Ok(Ok(past_retention)), |judge| judge.delete_segment(&view)) {
            Ok(Ok(true)) => {
                offset = segment.next_offset;
                partition_size = partition_size - segment.size;
            }
            Ok(Ok(false)) => break,
            Ok(Err(cause)) | Err(Failure::Trap(cause)) => return Ok((offset, Some(failed(cause)))),
            Err(Failure::Timeout(cause) | Failure::Unavailable(cause)) => return Err(Error::Policy(failed(cause))),
        }
    }
    Ok((offset, None))
}

/// Whether only the active segment is left, and Kafka's rules would delete that too.
pub fn has_reached_active(job: &Job<'_>, survey: &Survey) -> bool {
    let (Some(limits), [closed @ .., active]) = (job.config.retention, survey.segments.as_slice()) else {
        return false;
    };
    // If its timestamps are of no use it has no closing to age from, so its opening stands in.
    let as_closed = Segment { closed_at: active.opened_at, ..*active };
    active.size > Size(0)
        && survey.open_transaction().is_none()
        && closed.last().is_none_or(|last| survey.is_retired(last))
        && (active.next_offset <= survey.trimmed_to || past_retention(limits, &as_closed, active.size, survey.now))
}
