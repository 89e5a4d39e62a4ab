//! Compiles a schema from `.proto` text or from a descriptor. Its imports are its references and the known files.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};
use prost_reflect::{
    Cardinality, DescriptorPool, DynamicMessage, FileDescriptor, Kind, MessageDescriptor, ReflectMessage, Value,
};
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};
use regex::Regex;

use super::known;
use crate::LONGEST_NAME;
use crate::error::InvalidSchema;

/// What Confluent's clients call the schema's own file.
const OWN_NAME: &str = "default";

/// The compiler recurses into an option's value and its name, without a limit of its own.
const MAX_NESTING: usize = 64;

/// Strings and comments, which are passed over, and then what nests. A string ends with its line at the latest.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\\n]|\\.)*(?:"|\\?\n)|'(?:[^'\\\n]|\\.)*(?:'|\\?\n)|(?://|#).*|(?s:/\*.*?\*/)|[{}<>.=;,:]"#)
        .expect("it is valid")
});

/// The bytes of a `FileDescriptorProto`, if `text` is one in base64. No `.proto` file is, since it has spaces.
pub fn descriptor_in(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.trim_ascii()).ok().filter(|bytes| !bytes.is_empty())
}

pub fn compile(text: &str, imports: &[(&str, &str)]) -> Result<FileDescriptor, InvalidSchema> {
    if text.trim_ascii().is_empty() {
        return Err(InvalidSchema::new("it is empty"));
    }
    let mut files = HashMap::new();
    for &(name, text) in imports.iter().chain([&(OWN_NAME, text)]) {
        let file = parse(name, text)?;
        if longest_name(file.file_descriptor_proto()) > LONGEST_NAME {
            return Err(InvalidSchema::long_name());
        }
        files.insert(name.to_owned(), file);
    }
    let mut compiler = Compiler::with_file_resolver(Files(files));
    compiler.open_file(OWN_NAME).map_err(explain)?;
    let pool = compiler.descriptor_pool();
    pool.all_messages().filter(MessageDescriptor::is_map_entry).try_for_each(|entry| check_map_entry(&entry))?;
    check_groups(&pool)?;
    Ok(pool.get_file_by_name(OWN_NAME).expect("it has been compiled"))
}

/// The compiler takes any message that is marked as one, and the encoder would then panic.
fn check_map_entry(entry: &MessageDescriptor) -> Result<(), InvalidSchema> {
    let single = |number: u32| entry.get_field(number).filter(|field| field.cardinality() != Cardinality::Repeated);
    let can_be_key =
        |kind: Kind| !matches!(kind, Kind::Double | Kind::Float | Kind::Bytes | Kind::Enum(_) | Kind::Message(_));
    if entry.fields().len() == 2 && single(1).is_some_and(|key| can_be_key(key.kind())) && single(2).is_some() {
        return Ok(());
    }
    Err(InvalidSchema::new(format!("{} is a map's entry, and needs just a key and a value", entry.full_name())))
}

/// In text a group is declared by its field. A descriptor can make any message one, even the message that has the field.
fn check_groups(pool: &DescriptorPool) -> Result<(), InvalidSchema> {
    let fields = pool.all_messages().flat_map(|message| Vec::from_iter(message.fields()));
    let fields = fields.filter(|it| it.is_group()).map(|it| (it.full_name().to_owned(), it.kind()));
    let extensions = pool.all_extensions().filter(|it| it.is_group()).map(|it| (it.full_name().to_owned(), it.kind()));
    let scope_of = |name: &str| name.rsplit_once('.').map(|(scope, _)| scope.to_owned());
    let mut declared = HashSet::new();
    for (field, kind) in fields.chain(extensions) {
        let Kind::Message(group) = kind else { continue };
        let is_first_use = declared.insert(group.full_name().to_owned());
        if !is_first_use || scope_of(group.full_name()) != scope_of(&field) {
            return Err(InvalidSchema::new(format!("{field} is a group, and needs a message of its own beside it")));
        }
    }
    Ok(())
}

/// The file's `FileDescriptorProto`, without comments and positions.
pub fn without_positions(file: &FileDescriptor) -> Vec<u8> {
    let mut message = as_message(&file.encode_to_vec()).expect("it was encoded just now");
    message.clear_field_by_name("source_code_info");
    message.encode_to_vec()
}

/// Unlike the generated type, this keeps custom options.
fn as_message(descriptor: &[u8]) -> Result<DynamicMessage, InvalidSchema> {
    let message = DynamicMessage::decode(FileDescriptorProto::default().descriptor(), descriptor);
    message.map_err(|error| InvalidSchema::new(format!("it is neither .proto text nor a descriptor: {error}")))
}

fn parse(name: &str, text: &str) -> Result<File, InvalidSchema> {
    let Some(descriptor) = descriptor_in(text) else {
        check_nesting(text)?;
        // A comment would run on to the file's end.
        if text.trim_ascii().contains('\r') && !text.trim_ascii().contains('\n') {
            return Err(InvalidSchema::new("its lines end in CR alone; save it with LF or CRLF"));
        }
        return File::from_source(name, text).map_err(explain);
    };
    let mut message = as_message(&descriptor)?;
    if has_raw_options(&message) {
        return Err(InvalidSchema::new("the descriptor has uninterpreted options; send one that protoc has compiled"));
    }
    // The compiler panics as it words this error.
    let syntax = message.get_field_by_name("syntax");
    if !matches!(syntax.as_deref().and_then(Value::as_str), Some("" | "proto2" | "proto3")) {
        return Err(InvalidSchema::new(
            "the descriptor's syntax is neither proto2 nor proto3; editions are not supported",
        ));
    }
    // Those who import it know it by its reference's name.
    message.set_field_by_name("name", Value::String(name.into()));
    File::decode_file_descriptor_proto(message.encode_to_vec().as_slice()).map_err(InvalidSchema::new)
}

fn longest_name(file: &FileDescriptorProto) -> usize {
    fn longest_of(messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) -> usize {
        let messages = messages.iter().map(|it| it.name().len() + longest_of(&it.nested_type, &it.enum_type));
        messages.chain(enums.iter().map(|it| it.name().len())).max().map_or(0, |len| ".".len() + len)
    }
    let services = file.service.iter().map(|it| ".".len() + it.name().len());
    file.package().len() + services.fold(longest_of(&file.message_type, &file.enum_type), usize::max)
}

fn has_raw_options(message: &DynamicMessage) -> bool {
    message.fields().any(|(field, value)| {
        let items = value.as_list().unwrap_or(std::slice::from_ref(value));
        field.name() == "uninterpreted_option" || items.iter().filter_map(Value::as_message).any(has_raw_options)
    })
}

fn check_nesting(text: &str) -> Result<(), InvalidSchema> {
    let mut closers = Vec::new();
    let mut dots = 0;
    for token in TOKENS.find_iter(text) {
        match token.as_str() {
            "{" => closers.push("}"),
            "<" => closers.push(">"),
            // The parser goes on after a stray one, and is then no less deep.
            closer @ ("}" | ">") => drop(closers.pop_if(|expected| *expected == closer)),
            "." => dots += 1,
            "=" | ";" | "," | ":" => dots = 0,
            _ => {}
        }
        if closers.len().max(dots) > MAX_NESTING {
            return Err(InvalidSchema::new(format!("it is nested more than {MAX_NESTING} deep")));
        }
    }
    Ok(())
}

/// Only the error's debug form has its line and column.
fn explain(error: protox::Error) -> InvalidSchema {
    let cause = format!("{error:?}");
    let cause = cause.strip_prefix(&format!("{OWN_NAME}:")).unwrap_or(&cause).trim_start();
    let remedy = if error.is_file_not_found() { "; register that file, and name it as a reference" } else { "" };
    InvalidSchema::new(format!("{cause}{remedy}"))
}

struct Files(HashMap<String, File>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match (self.0.get(name), known::source_of(name)) {
            (Some(file), _) => Ok(file.clone()),
            (None, Some(source)) => File::from_source(name, &source),
            (None, None) => GoogleFileResolver::new().open_file(name),
        }
    }
}
