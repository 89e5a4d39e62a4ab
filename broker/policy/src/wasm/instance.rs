//! One running copy of a plugin, within its limits.

use std::sync::Arc;

use wasmtime::{InstancePre, Memory, ResourceLimiter, Store, Trap, TypedFunc, WasmParams, WasmResults};
use weir_cleaner::{Failure, Judge, PartitionName, SegmentView, Verdict};
use weir_log::{Record, Size};

use super::Plugin;
use super::abi::{self, Message, Parts};
use super::guest_log::{GuestLog, INFO_LEVEL};
use super::sandbox::TICK;
use super::wasi;
use crate::formats::with_remedy;
use crate::{Limits, printable};

/// A reply may be this much longer than what it answers.
const REPLY_ALLOWANCE: Size = Size::mib(4);
const MAX_TABLE_ELEMENTS: usize = 100_000;
const MAX_PRINTED: Size = Size::kib(4);

/// The host's state for one instance.
pub struct Host {
    pub log: Arc<GuestLog>,
    /// The guest's last words.
    pub panic: Option<String>,
    /// The start of what it has printed in this call.
    printed: Vec<u8>,
    limits: Limits,
}

impl Host {
    pub fn print(&mut self, bytes: &[u8]) {
        self.printed.extend(bytes.iter().take(MAX_PRINTED.as_usize() - self.printed.len()));
    }
}

impl ResourceLimiter for Host {
    fn memory_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let most = self.limits.memory;
        wasmtime::ensure!(
            desired <= most.as_usize(),
            "it wants more than its {most} bytes of memory; raise the policy's `memory`"
        );
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        wasmtime::ensure!(desired <= MAX_TABLE_ELEMENTS, "it wants a table of more than {MAX_TABLE_ELEMENTS} elements");
        Ok(true)
    }

    fn tables(&self) -> usize {
        4
    }
}

/// An export that takes the length of its input and returns where its reply is.
type Entry = TypedFunc<u32, u64>;

pub struct Instance {
    guest: Guest,
    describe: Entry,
    delete_segment: Option<Entry>,
    parts: Parts,
    topic: String,
    partition: u32,
}

struct Guest {
    store: Store<Host>,
    memory: Memory,
    buffer: TypedFunc<u32, u32>,
}

impl Instance {
    pub fn new(plugin: &Plugin, partition: PartitionName<'_>) -> Result<Self, String> {
        let (mut instance, init) = Self::link(&plugin.module, plugin.log.clone(), plugin.limits, partition)?;
        let parts = instance.guest.call(&init, &abi::Init { config: &plugin.config_text }).and_then(abi::read_parts);
        instance.parts =
            parts.map_err(cannot_start)?.map_err(|cause| format!("the plugin refuses its config: {cause}"))?;
        Ok(instance)
    }

    /// An instance that has not been given its config, and the export that takes it.
    pub fn link(
        module: &InstancePre<Host>,
        log: Arc<GuestLog>,
        limits: Limits,
        partition: PartitionName<'_>,
    ) -> Result<(Self, Entry), String> {
        let mut store = Store::new(module.module().engine(), Host { log, panic: None, printed: Vec::new(), limits });
        store.limiter(|host| host);
        let instance = within_limits(&mut store, |store| module.instantiate(store)).map_err(cannot_start)?;

        if instance.get_export(&mut store, wasi::INITIALIZE).is_some() {
            let initialize: TypedFunc<(), ()> = export(&instance, &mut store, wasi::INITIALIZE)?;
            within_limits(&mut store, |store| initialize.call(store, ())).map_err(cannot_start)?;
        }

        let has_delete_segment = instance.get_export(&mut store, abi::DELETE_SEGMENT).is_some();
        let delete_segment =
            has_delete_segment.then(|| export(&instance, &mut store, abi::DELETE_SEGMENT)).transpose()?;
        let (init, describe) =
            (export(&instance, &mut store, abi::INIT)?, export(&instance, &mut store, abi::DESCRIBE)?);
        let buffer = export(&instance, &mut store, abi::BUFFER)?;
        let memory = instance.get_memory(&mut store, abi::MEMORY).ok_or("the plugin exports no memory")?;
        let (guest, parts) = (Guest { store, memory, buffer }, Parts::default());
        Ok((
            Self { guest, describe, delete_segment, parts, topic: partition.topic.into(), partition: partition.index },
            init,
        ))
    }
}

fn cannot_start(failure: Failure) -> String {
    format!("the plugin cannot start: {failure}")
}

impl Judge for Instance {
    fn reads_only_keys(&self) -> bool {
        !self.parts.value && !self.parts.headers
    }

    fn describe<'a>(&'a mut self, records: &[Record<'a>]) -> Result<Vec<Verdict<'a>>, Failure> {
        let partition = PartitionName { topic: &self.topic, index: self.partition };
        let reply = self.guest.call(&self.describe, &abi::Describe { partition, records, parts: self.parts })?;
        let mut verdicts = abi::read_verdicts(reply, records)?;
        for (verdict, record) in verdicts.iter_mut().zip(records).filter(|_| self.parts.value) {
            if let Err(cause) = verdict {
                *cause = with_remedy(std::mem::take(cause), record);
            }
        }
        Ok(verdicts)
    }

    fn delete_segment(&mut self, view: &SegmentView<'_>) -> Result<Result<bool, String>, Failure> {
        let Some(entry) = &self.delete_segment else { return Ok(Ok(view.past_retention)) };
        let partition = PartitionName { topic: &self.topic, index: self.partition };
        abi::read_decision(self.guest.call(entry, &abi::DeleteSegment { partition, view })?)
    }
}

impl Guest {
    /// Writes `message` straight into the guest's memory, calls `entry`, and borrows its reply.
    fn call(&mut self, entry: &Entry, message: &impl Message) -> Result<&[u8], Failure> {
        let len =
            u32::try_from(message.len()).map_err(|_| Failure::Trap("the record is too large for a plugin".into()))?;
        let Self { store, memory, buffer } = self;
        let reply = within_limits(store, |store| {
            let address = buffer.call(&mut *store, len)?;
            let input = memory.data_mut(&mut *store).get_mut(abi::span(address, len));
            message.write(&mut input.ok_or_else(|| wasmtime::format_err!("its buffer lies outside its memory"))?);
            entry.call(store, len)
        })?;

        let (address, reply_len) = ((reply >> 32) as u32, reply as u32);
        let longest = Size(len.into()) + Size(len.into()) + REPLY_ALLOWANCE;
        match memory.data(store).get(abi::span(address, reply_len)) {
            None => Err(Failure::Trap("the plugin's reply lies outside its memory".into())),
            Some(reply) if Size::of(reply) > longest => {
                Err(Failure::Trap(format!("the plugin's reply is longer than {longest} bytes")))
            }
            Some(reply) => Ok(reply),
        }
    }
}

/// Runs guest code against the clock, and says in plain words how it failed.
fn within_limits<T>(
    store: &mut Store<Host>,
    run: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<T>,
) -> Result<T, Failure> {
    let timeout = store.data().limits.timeout;
    // One more, since the next tick may be a moment away.
    store.set_epoch_deadline(timeout.as_nanos().div_ceil(TICK.as_nanos()) as u64 + 1);
    store.data_mut().panic = None;
    let outcome = run(store);
    let host = store.data_mut();
    let printed = std::mem::take(&mut host.printed);
    // What comes before a trap is its cause, which may quote a record and so stays out of the log.
    if outcome.is_ok() {
        printed
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty())
            .for_each(|line| host.log.write(INFO_LEVEL, line));
    }
    outcome.map_err(|error| match (error.downcast_ref(), host.panic.take()) {
        (Some(Trap::Interrupt), _) => Failure::Timeout(format!(
            "the plugin timed out after {timeout:?}; mend it, or raise the policy's `timeout`"
        )),
        (_, Some(panic)) => Failure::Trap(format!("the plugin {panic}")),
        (_, None) if !printed.is_empty() => {
            Failure::Trap(format!("the plugin trapped: {}", printable(printed.trim_ascii())))
        }
        (_, None) => Failure::Trap(printable(format!("the plugin trapped: {error:#}").as_bytes())),
    })
}

fn export<In: WasmParams, Out: WasmResults>(
    instance: &wasmtime::Instance,
    store: &mut Store<Host>,
    name: &str,
) -> Result<TypedFunc<In, Out>, String> {
    instance
        .get_typed_func(store, name)
        .map_err(|error| format!("the plugin's export {name} is missing or wrong: {error:#}"))
}
