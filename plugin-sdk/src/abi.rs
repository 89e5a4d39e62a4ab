//! The guest's side of version 1 of the plugin ABI, for [`export!`](crate::export) alone.

use crate::{Config, Facts, Header, Key, Offset, Parts, Policy, Record, Result, Segment, Timestamp};

/// Makes a type that implements [`Policy`] this crate's plugin. It does nothing in native builds.
#[macro_export]
macro_rules! export {
    ($policy:ty) => {
        #[allow(dead_code, reason = "only wasm builds export these")]
        const _: () = {
            ::std::thread_local! {
                static GUEST: ::std::cell::RefCell<$crate::abi::Guest<$policy>> =
                    const { ::std::cell::RefCell::new($crate::abi::Guest::new()) };
            }

            #[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
            extern "C" fn weir_abi_v1() {}

            #[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
            extern "C" fn weir_buffer(len: usize) -> *mut u8 {
                GUEST.with_borrow_mut(|guest| guest.buffer(len))
            }

            #[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
            extern "C" fn weir_init(len: usize) -> u64 {
                GUEST.with_borrow_mut(|guest| guest.init(len))
            }

            #[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
            extern "C" fn weir_describe(len: usize) -> u64 {
                GUEST.with_borrow_mut(|guest| guest.describe(len))
            }

            #[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
            extern "C" fn weir_delete_segment(len: usize) -> u64 {
                GUEST.with_borrow_mut(|guest| guest.delete_segment(len))
            }
        };
    };
}

/// The flags that open each answer.
mod flag {
    pub const ERROR: u32 = 1;
    pub const KEY: u32 = 1 << 1;
    pub const NO_KEY: u32 = 1 << 2;
    pub const VERSION: u32 = 1 << 3;
    pub const TOMBSTONE: u32 = 1 << 4;
    pub const NOT_TOMBSTONE: u32 = 1 << 5;
    pub const KEEP_VERSIONS: u32 = 1 << 6;
    pub const KEEP_UNTIL: u32 = 1 << 7;
    pub const EXPIRE_AT: u32 = 1 << 8;
    pub const SUBJECT: u32 = 1 << 9;
    pub const ERASES_SUBJECT: u32 = 1 << 10;
    pub const TIMELINE: u32 = 1 << 11;
    pub const CROSS_CHECK: u32 = 1 << 12;
}

/// An instance's state between calls.
pub struct Guest<P> {
    policy: Option<(P, Parts)>,
    input: Vec<u8>,
    reply: Reply,
}

impl<P: Policy> Guest<P> {
    #[expect(clippy::new_without_default, reason = "it must be const")]
    pub const fn new() -> Self {
        Self { policy: None, input: Vec::new(), reply: Reply(Vec::new()) }
    }

    pub fn buffer(&mut self, len: usize) -> *mut u8 {
        if self.input.len() < len {
            // Freed first: the old contents are of no use, and memory is limited.
            self.input = Vec::new();
            self.input = vec![0; len.next_multiple_of(1 << 16)];
        }
        self.reply.0.clear();
        self.input.as_mut_ptr()
    }

    pub fn init(&mut self, len: usize) -> u64 {
        crate::log::report_panics();
        let made = P::new(&Config::from_json(Input(&self.input[..len]).text()));
        self.reply.number(made.map(|policy| {
            let parts = policy.reads();
            self.policy.insert((policy, parts)).1.0
        }))
    }

    pub fn describe(&mut self, len: usize) -> u64 {
        let (policy, parts) = self.policy.as_ref().expect("the host calls weir_init first");
        let (mut input, mut headers) = (Input(&self.input[..len]), Vec::new());
        let (topic, partition) = (input.text(), input.u32());
        for _ in 0..input.u32() {
            let (offset, timestamp) = (Offset(input.i64()), Timestamp(input.i64()));
            let (key, value) = (input.bytes(), input.bytes());
            headers.clear();
            for _ in 0..input.u32() {
                headers.push(Header { name: input.bytes().unwrap_or_default(), value: input.bytes() });
            }
            let record = Record { topic, partition, offset, timestamp, key, value, headers: &headers, parts: *parts };
            match policy.describe(&record) {
                Ok(facts) => self.reply.facts(&facts),
                Err(error) => self.reply.error(&error),
            }
        }
        self.reply.location()
    }

    pub fn delete_segment(&mut self, len: usize) -> u64 {
        let (policy, _) = self.policy.as_ref().expect("the host calls weir_init first");
        let mut input = Input(&self.input[..len]);
        let segment = Segment {
            topic: input.text(),
            partition: input.u32(),
            now: Timestamp(input.i64()),
            base_offset: Offset(input.i64()),
            next_offset: Offset(input.i64()),
            bytes: input.i64().unsigned_abs(),
            max_timestamp: Some(Timestamp(input.i64())).filter(|time| time.0 >= 0),
            closed_at: Timestamp(input.i64()),
            partition_bytes: input.i64().unsigned_abs(),
            past_retention: input.u32() != 0,
            groups: (0..input.u32()).map(|_| (input.text(), Offset(input.i64()))).collect(),
        };
        self.reply.number(policy.delete_segment(&segment).map(u32::from))
    }
}

/// Reads what the host sent, which is trusted to be well formed.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> [u8; N] {
        let (array, rest) = self.0.split_first_chunk().expect("the host sends whole messages");
        self.0 = rest;
        *array
    }

    #[inline]
    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    #[inline]
    fn i64(&mut self) -> i64 {
        i64::from_le_bytes(self.array())
    }

    #[inline]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(i32::from_le_bytes(self.array())).ok()?;
        self.0.split_off(..len)
    }

    fn text(&mut self) -> &'a str {
        self.bytes().and_then(|bytes| str::from_utf8(bytes).ok()).expect("the host sends text as UTF-8")
    }
}

struct Reply(Vec<u8>);

impl Reply {
    fn location(&self) -> u64 {
        (self.0.as_ptr().expose_provenance() as u64) << 32 | self.0.len() as u64
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend((bytes.len() as u32).to_le_bytes());
        self.0.extend_from_slice(bytes);
    }

    fn error(&mut self, error: &crate::Error) {
        const LONGEST: usize = 1024;
        let message = error.to_string();
        self.0.extend(flag::ERROR.to_le_bytes());
        self.bytes(&message.as_bytes()[..message.len().min(LONGEST)]);
    }

    fn number(&mut self, answer: Result<u32>) -> u64 {
        match answer {
            Ok(number) => self.0.extend([0, number].map(u32::to_le_bytes).as_flattened()),
            Err(error) => self.error(&error),
        }
        self.location()
    }

    #[inline]
    fn facts(&mut self, facts: &Facts<'_>) {
        let start = self.0.len();
        self.0.extend([0; 4]);
        let mut flags = match &facts.key {
            Key::Own => 0,
            Key::None => flag::NO_KEY,
            Key::Derived(key) => {
                self.bytes(key);
                flag::KEY
            }
        };
        let numbers = [
            (flag::VERSION, facts.version),
            (flag::KEEP_VERSIONS, Some(facts.keep_versions).filter(|&count| count != 1)),
            (flag::KEEP_UNTIL, facts.keep_until.map(|time| time.0)),
            (flag::EXPIRE_AT, facts.expire_at.map(|time| time.0)),
        ];
        for (flag, number) in numbers {
            if let Some(number) = number {
                self.0.extend(number.to_le_bytes());
                flags |= flag;
            }
        }
        if let Some(subject) = &facts.subject {
            self.bytes(subject);
            flags |= flag::SUBJECT;
        }
        if let Some(timeline) = &facts.timeline {
            self.bytes(timeline);
            flags |= flag::TIMELINE;
        }
        if let Some(cross_check) = facts.cross_check {
            self.0.extend(cross_check.to_le_bytes());
            flags |= flag::CROSS_CHECK;
        }
        flags |= facts.tombstone.map_or(0, |is| if is { flag::TOMBSTONE } else { flag::NOT_TOMBSTONE });
        flags |= if facts.erases_subject { flag::ERASES_SUBJECT } else { 0 };
        self.0[start..start + 4].copy_from_slice(&flags.to_le_bytes());
    }
}
