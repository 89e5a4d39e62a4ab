//! Walks a key's records from the top rank down, reading no more of its history than that takes.

use std::collections::BinaryHeap;

use super::entries::{Entries, Entry};
use crate::ranking::Rank;

/// The numbers of the records of `key` that are numbered below `end`, from the highest rank down.
pub fn descend(entries: &Entries, key: usize, end: usize) -> impl Iterator<Item = usize> {
    let top = entries.keys.get(key).top.get().filter(|&top| top < end);
    // Most walks end at the top, so the history is not touched before it is needed.
    let history = std::iter::once_with(move || entries.of_key(key)).flatten();
    let mut history = history.filter(move |&(number, _)| number < end).fuse();
    let mut passed: BinaryHeap<Rank> = BinaryHeap::new();
    // No record that is still to be read ranks as high as this.
    let mut ceiling = Rank::ABOVE_ALL;
    let all = std::iter::from_fn(move || {
        while passed.peek().is_none_or(|&best| best < ceiling)
            && let Some((number, entry)) = history.next()
        {
            passed.push(entry.rank(number));
            if !entry.is(Entry::LATE) {
                ceiling = entry.rank(number);
            }
        }
        passed.pop().map(|rank| rank.number)
    });
    top.into_iter().chain(all.filter(move |&number| Some(number) != top))
}
