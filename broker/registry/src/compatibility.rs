//! Holds a new schema to its subject's compatibility level.

use weir_catalog::Compatibility;

use crate::error::Result;
use crate::subjects::{Deleted, Subjects, Submitted, VersionChoice};
use crate::texts::Candidate;

/// Why `schema` would be refused as the next version of `subject`, or beside the one that is `chosen`.
pub fn check(
    subjects: &Subjects,
    subject: &str,
    schema: &Submitted,
    chosen: Option<VersionChoice>,
) -> Result<Vec<String>> {
    let new = subjects.candidate(schema)?;
    if chosen.is_none() && subjects.version_with(subject, &new.digest, Deleted::Hidden).is_some() {
        return Ok(Vec::new());
    }
    new.schema.check_is_sound()?;
    objections(subjects, subject, &new, chosen)
}

/// Why `new` may not follow the versions of `subject`, or only the one that is `chosen`. Nothing, if it may.
pub fn objections(
    subjects: &Subjects,
    subject: &str,
    new: &Candidate,
    chosen: Option<VersionChoice>,
) -> Result<Vec<String>> {
    use Compatibility::{Backward, BackwardTransitive, Forward, ForwardTransitive, Full, FullTransitive};
    let level = subjects.compatibility(Some(subject));
    let must_read = matches!(level, Backward | BackwardTransitive | Full | FullTransitive);
    let must_be_read = matches!(level, Forward | ForwardTransitive | Full | FullTransitive);
    let count = if matches!(level, BackwardTransitive | ForwardTransitive | FullTransitive) { usize::MAX } else { 1 };
    let versions = match chosen {
        Some(number @ VersionChoice::Number(_)) => vec![subjects.version(subject, number, Deleted::Hidden)?],
        Some(VersionChoice::Latest) => subjects.versions_of(subject, Deleted::Hidden).rev().take(1).collect(),
        None => subjects.versions_of(subject, Deleted::Hidden).rev().take(count).collect(),
    };

    let mut objections = Vec::new();
    for version in versions.iter().filter(|_| must_read || must_be_read) {
        let identity = subjects.identity_of(version);
        if identity.digest == new.digest {
            continue;
        }
        let earlier = subjects.parsed(identity)?;
        let number = version.number;
        if must_read && let Err(cause) = new.schema.check_reads(&earlier) {
            objections.push(format!("it has to read what version {number} wrote, but {cause}"));
        }
        if must_be_read && let Err(cause) = earlier.check_reads(&new.schema) {
            objections.push(format!("version {number} has to read what it writes, but {cause}"));
        }
        if !objections.is_empty() {
            break;
        }
    }
    Ok(objections)
}
