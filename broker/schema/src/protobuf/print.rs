//! Writes a compiled file as `.proto` text, for those who were not given it as that. Messages keep their order.

use std::collections::BTreeSet;

use prost_reflect::prost_types::FieldDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::{
    DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor,
    ServiceDescriptor, Syntax, Value,
};

pub fn print(file: &FileDescriptor) -> String {
    let mut printer = Printer { text: String::new(), depth: 0, is_proto3: file.syntax() == Syntax::Proto3 };
    printer.line(format!("syntax = \"{}\";", if printer.is_proto3 { "proto3" } else { "proto2" }));
    if !file.package_name().is_empty() {
        printer.line(format!("package {};", file.package_name()));
    }
    let proto = file.file_descriptor_proto();
    for (index, name) in (0..).zip(&proto.dependency) {
        let public = if proto.public_dependency.contains(&index) { "public " } else { "" };
        printer.line(format!("import {public}{};", quoted(name.as_bytes())));
    }
    printer.options(&file.options());
    let groups = groups_among(file.extensions().map(|it| (it.is_group(), it.kind())));
    file.messages().filter(|it| !groups.contains(it.full_name())).for_each(|message| printer.message(&message));
    file.enums().for_each(|it| printer.enumeration(&it));
    file.extensions().for_each(|extension| printer.extension(&extension));
    file.services().for_each(|service| printer.service(&service));
    printer.text
}

/// The names of the messages that are declared by their fields.
fn groups_among(fields: impl Iterator<Item = (bool, Kind)>) -> BTreeSet<String> {
    fields.filter_map(|(is_group, kind)| Some(kind.as_message().filter(|_| is_group)?.full_name().to_owned())).collect()
}

struct Printer {
    text: String,
    depth: usize,
    is_proto3: bool,
}

impl Printer {
    fn line(&mut self, line: String) {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth));
    }

    fn block(&mut self, head: String, body: impl FnOnce(&mut Self)) {
        self.line(format!("{head} {{"));
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}".into());
    }

    fn options(&mut self, options: &DynamicMessage) {
        assignments(options).into_iter().for_each(|option| self.line(format!("option {option};")));
    }

    fn message(&mut self, message: &MessageDescriptor) {
        self.block(format!("message {}", message.name()), |printer| printer.members(message));
    }

    /// A map or a group declares a message where its field stands, so other messages are written in between.
    fn members(&mut self, message: &MessageDescriptor) {
        self.options(&message.options());
        let proto = message.descriptor_proto();
        let fields = Vec::from_iter(proto.field.iter().filter_map(|field| message.get_field(field.number() as u32)));
        let of_fields = fields.iter().map(|it| (it.is_group() || it.is_map(), it.kind()));
        let implied = groups_among(of_fields.chain(message.child_extensions().map(|it| (it.is_group(), it.kind()))));
        let mut nested = message.child_messages();
        let mut oneofs = BTreeSet::new();
        for field in &fields {
            if let Some(own) = field.kind().as_message().filter(|_| field.is_group() || field.is_map()) {
                let earlier = nested.by_ref().take_while(|it| it != own);
                earlier.filter(|it| !implied.contains(it.full_name())).for_each(|it| self.message(&it));
            }
            match field.containing_oneof().filter(|oneof| !oneof.is_synthetic()) {
                Some(oneof) if !oneofs.insert(oneof.name().to_owned()) => {}
                Some(oneof) => self.block(format!("oneof {}", oneof.name()), |printer| {
                    printer.options(&oneof.options());
                    oneof.fields().for_each(|field| printer.field(&field));
                }),
                None => self.field(field),
            }
        }
        nested.filter(|it| !implied.contains(it.full_name())).for_each(|it| self.message(&it));
        message.child_enums().for_each(|it| self.enumeration(&it));
        message.child_extensions().for_each(|extension| self.extension(&extension));
        for range in message.extension_ranges() {
            self.line(format!("extensions {} to {};", range.start, range.end.saturating_sub(1)));
        }
        for range in message.reserved_ranges() {
            self.line(format!("reserved {} to {};", range.start, range.end.saturating_sub(1)));
        }
        message.reserved_names().for_each(|name| self.line(format!("reserved {};", quoted(name.as_bytes()))));
    }

    fn field(&mut self, field: &FieldDescriptor) {
        let mut options = assignments(&field.options());
        if field.json_name() != camel_case(field.name()) {
            options.push(format!("json_name = {}", quoted(field.json_name().as_bytes())));
        }
        self.declaration(field.field_descriptor_proto(), &field.kind(), options);
    }

    fn extension(&mut self, extension: &ExtensionDescriptor) {
        let options = assignments(&extension.options());
        self.block(format!("extend .{}", extension.containing_message().full_name()), |printer| {
            printer.declaration(extension.field_descriptor_proto(), &extension.kind(), options);
        });
    }

    fn declaration(&mut self, field: &FieldDescriptorProto, kind: &Kind, mut options: Vec<String>) {
        if let Some(default) = &field.default_value {
            options.push(match kind {
                Kind::String => format!("default = {}", quoted(default.as_bytes())),
                // A descriptor has these escaped already.
                Kind::Bytes => format!("default = \"{default}\""),
                _ => format!("default = {default}"),
            });
        }
        let label = match field.label() {
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if field.proto3_optional() || !self.is_proto3 && field.oneof_index.is_none() => "optional ",
            Label::Optional => "",
        };
        let name = field.name();
        let rest = format!("= {}{}", field.number(), in_brackets(&options));
        match kind {
            Kind::Message(entry) if entry.is_map_entry() => {
                let types = Vec::from_iter(entry.fields().map(|field| type_name(&field.kind())));
                self.line(format!("map<{}> {name} {rest};", types.join(", ")));
            }
            Kind::Message(group) if field.r#type() == Type::Group => {
                self.block(format!("{label}group {} {rest}", group.name()), |printer| printer.members(group));
            }
            _ => self.line(format!("{label}{} {name} {rest};", type_name(kind))),
        }
    }

    fn enumeration(&mut self, enumeration: &EnumDescriptor) {
        self.block(format!("enum {}", enumeration.name()), |printer| {
            printer.options(&enumeration.options());
            let declared = enumeration.enum_descriptor_proto().value.iter();
            for value in declared.filter_map(|value| enumeration.get_value_by_name(value.name())) {
                let options = in_brackets(&assignments(&value.options()));
                printer.line(format!("{} = {}{options};", value.name(), value.number()));
            }
            for range in enumeration.reserved_ranges() {
                printer.line(format!("reserved {} to {};", range.start(), range.end()));
            }
            enumeration
                .reserved_names()
                .for_each(|name| printer.line(format!("reserved {};", quoted(name.as_bytes()))));
        });
    }

    fn service(&mut self, service: &ServiceDescriptor) {
        let side = |is_stream: bool, message: MessageDescriptor| {
            format!("({}.{})", if is_stream { "stream " } else { "" }, message.full_name())
        };
        self.block(format!("service {}", service.name()), |printer| {
            printer.options(&service.options());
            for method in service.methods() {
                let input = side(method.is_client_streaming(), method.input());
                let output = side(method.is_server_streaming(), method.output());
                let head = format!("rpc {}{input} returns {output}", method.name());
                printer.block(head, |printer| printer.options(&method.options()));
            }
        });
    }
}

fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!(".{}", message.full_name()),
        Kind::Enum(enumeration) => format!(".{}", enumeration.full_name()),
        scalar => format!("{scalar:?}"),
    }
}

/// What `protoc` makes of a field's name for JSON.
fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| {
        let (initial, rest) = word.split_at_checked(1).unwrap_or(("", word));
        name + &initial.to_ascii_uppercase() + rest
    })
}

fn in_brackets(options: &[String]) -> String {
    if options.is_empty() { String::new() } else { format!(" [{}]", options.join(", ")) }
}

/// Each option as `name = value`.
fn assignments(options: &DynamicMessage) -> Vec<String> {
    let own = options.fields().map(|(field, value)| (field.name().to_owned(), field.kind(), value));
    let custom = options.extensions().map(|(field, value)| (format!("({})", field.full_name()), field.kind(), value));
    let mut assignments = Vec::new();
    for (name, kind, value) in own.chain(custom) {
        let items = value.as_list().unwrap_or(std::slice::from_ref(value));
        assignments.extend(items.iter().map(|item| format!("{name} = {}", constant(item, &kind))));
    }
    assignments
}

fn constant(value: &Value, kind: &Kind) -> String {
    match (value, kind) {
        (Value::String(text), _) => quoted(text.as_bytes()),
        (Value::Bytes(bytes), _) => quoted(bytes),
        (Value::Message(message), _) => format!("{{ {} }}", members_in_order(message).join(", ")),
        (Value::EnumNumber(number), Kind::Enum(symbols)) => {
            symbols.get_value(*number).map_or(number.to_string(), |symbol| symbol.name().into())
        }
        _ => value.to_string(),
    }
}

/// A message in text format. The library's own would write a map's entries in another order each time.
fn members_in_order(message: &DynamicMessage) -> Vec<String> {
    let mut members = Vec::new();
    for (field, value) in message.fields() {
        let name = field.name();
        match (value, field.kind()) {
            (Value::Map(map), Kind::Message(entry)) => {
                let [key_kind, value_kind] = [entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind()];
                let entries = map.iter().map(|(key, value)| {
                    let key = constant(&key.clone().into(), &key_kind);
                    format!("{name}: {{ key: {key}, value: {} }}", constant(value, &value_kind))
                });
                members.extend(entries.collect::<BTreeSet<String>>());
            }
            (Value::List(items), kind) => {
                members.extend(items.iter().map(|it| format!("{name}: {}", constant(it, &kind))))
            }
            (_, kind) => members.push(format!("{name}: {}", constant(value, &kind))),
        }
    }
    members
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes.escape_ascii())
}
