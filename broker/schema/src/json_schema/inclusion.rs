//! Whether a reader's JSON Schema accepts every value that a writer's does.
//!
//! For each kind of value that the writer allows, each of the reader's keywords has to follow from the writer's. That
//! cannot always be shown, and then the answer is no.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::documents::Node;
use crate::comparison::{Check, Comparison, Progress};
use crate::error::Incompatible;
use Kind::{Array, Boolean, Fraction, Integer, Null, Object, Text};

static ANYTHING: Value = Value::Bool(true);

/// Keywords that mean something only together, and that are not reasoned about.
const OPAQUE: [(&[&str], Option<Kind>); 8] = [
    (&["not"], None),
    (&["if", "then", "else"], None),
    (&["contains", "minContains", "maxContains"], Some(Array)),
    (&TUPLE, Some(Array)),
    (&["dependencies"], Some(Object)),
    (&["dependentRequired"], Some(Object)),
    (&["dependentSchemas"], Some(Object)),
    (&["propertyNames"], Some(Object)),
];
const TUPLE: [&str; 3] = ["items", "prefixItems", "additionalItems"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Null,
    Boolean,
    Integer,
    Fraction,
    Text,
    Array,
    Object,
}

impl Kind {
    const ALL: [Self; 7] = [Text, Integer, Fraction, Boolean, Null, Array, Object];

    fn of(value: &Value) -> Self {
        match value {
            Value::Null => Null,
            Value::Bool(_) => Boolean,
            Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() == 0.0) => Integer,
            Value::Number(_) => Fraction,
            Value::String(_) => Text,
            Value::Array(_) => Array,
            Value::Object(_) => Object,
        }
    }

    fn name(self) -> &'static str {
        ["null", "boolean", "integer", "number", "string", "array", "object"][self as usize]
    }

    fn is_among(self, types: &Value) -> bool {
        listed(types).iter().any(|name| name == self.name() || name == "number" && self == Integer)
    }
}

pub fn check(reader: Node<'_>, writer: Node<'_>) -> Check {
    Inclusion::default().includes(reader, writer)
}

#[derive(Default)]
struct Inclusion(Progress<(usize, usize)>);

impl Comparison for Inclusion {
    type Pair = (usize, usize);

    fn progress(&mut self) -> &mut Progress<Self::Pair> {
        &mut self.0
    }
}

impl Inclusion {
    fn includes(&mut self, reader: Node<'_>, writer: Node<'_>) -> Check {
        if reader.json == writer.json && !has_references(reader.json) {
            return Ok(());
        }
        let address = |node: Node<'_>| std::ptr::from_ref(node.json).addr();
        self.once((address(reader), address(writer)), |this| {
            Kind::ALL.into_iter().try_for_each(|kind| this.accepts(reader, writer, kind))
        })
    }

    /// Whether the reader accepts the writer's values of this `kind`.
    fn accepts(&mut self, reader: Node<'_>, writer: Node<'_>, kind: Kind) -> Check {
        if reader.json == false {
            return self.implies(writer, kind, &|_, _| Err(Incompatible::new("the reader does not allow it")));
        }
        let mut keywords = reader.keywords();
        keywords.try_for_each(|keyword| self.implies(writer, kind, &|this, it| this.meets(reader, keyword, it, kind)))
    }

    /// Whether `holds` is true of the writer's own keywords, or of what it refers to or combines.
    fn implies(&mut self, writer: Node<'_>, kind: Kind, holds: &dyn Fn(&mut Self, Node<'_>) -> Check) -> Check {
        self.charge(writer.get("enum").map_or(0, |values| listed(values).len()))?;
        if !allows(writer, kind) {
            return Ok(());
        }
        self.descend(|this| {
            let mut outcome = holds(this, writer);
            if writer.get("$ref").is_some() {
                outcome = outcome.or_else(|_| this.implies(follow(writer)?, kind, holds));
            }
            for part in writer.branches("allOf") {
                outcome = outcome.or_else(|_| this.implies(part, kind, holds).map_err(Incompatible::in_doubt));
            }
            for branches in ["anyOf", "oneOf"].map(|it| writer.branches(it)).iter().filter(|it| !it.is_empty()) {
                outcome =
                    outcome.or_else(|_| branches.iter().try_for_each(|&branch| this.implies(branch, kind, holds)));
            }
            outcome
        })
    }

    /// Whether one keyword of the reader's follows from the writer's own.
    fn meets(&mut self, reader: Node<'_>, keyword: &str, writer: Node<'_>, kind: Kind) -> Check {
        let wanted = &reader.json[keyword];
        let given = writer.get(keyword);
        self.charge(listed(wanted).len() + given.map_or(0, |given| listed(given).len()))?;
        let stricter = |holds: bool| match holds {
            true => Ok(()),
            false => Err(Incompatible::new(format!("the reader's `{keyword}` is stricter than the writer's"))),
        };
        let count = |json: Option<&Value>| json.and_then(Value::as_f64);
        match (keyword, kind) {
            ("type", _) if kind.is_among(wanted) => Ok(()),
            ("type", _) => Err(Incompatible::new(format!("the reader does not take the type {}", kind.name()))),
            ("enum" | "const", _) => {
                let accepted = if keyword == "enum" { listed(wanted) } else { std::slice::from_ref(wanted) };
                let accepted = BTreeSet::from_iter(accepted.iter().map(Value::to_string));
                stricter(values_of(writer, kind).is_some_and(|values| values.is_subset(&accepted)))
            }
            ("minimum" | "exclusiveMinimum", Integer | Fraction) => stricter(is_within(reader, writer, Side::LOWER)),
            ("maximum" | "exclusiveMaximum", Integer | Fraction) => stricter(is_within(reader, writer, Side::UPPER)),
            ("multipleOf", Integer | Fraction) => {
                let step = given.map_or((kind == Integer).then_some(1), Value::as_u64);
                stricter(given == Some(wanted) || step.zip(wanted.as_u64()).is_some_and(|(a, b)| a.is_multiple_of(b)))
            }
            ("minLength", Text) | ("minItems", Array) | ("minProperties", Object) => {
                stricter(count(given).or(Some(0.0)) >= count(Some(wanted)))
            }
            ("maxLength", Text) | ("maxItems", Array) | ("maxProperties", Object) => {
                stricter(given.is_some() && count(given) <= count(Some(wanted)))
            }
            ("pattern", Text) if given.is_some_and(|it| it != wanted) => {
                Err(Incompatible::undecided("the patterns differ"))
            }
            ("pattern", Text) => stricter(given.is_some()),
            ("uniqueItems", Array) => stricter(wanted == false || given == Some(wanted)),
            ("items", Array) if !is_tuple(reader) && !is_tuple(writer) => {
                let written = writer.at(given.unwrap_or(&ANYTHING));
                self.includes(reader.at(wanted), written).map_err(|error| error.within("*"))
            }
            ("required", Object) => match required(reader).difference(&required(writer)).next() {
                Some(name) => Err(Incompatible::new("the reader requires it, and the writer does not").within(name)),
                None => Ok(()),
            },
            ("properties", Object) => self.properties(reader, writer),
            ("patternProperties", Object) => self.pattern_properties(reader, writer).map_err(Incompatible::in_doubt),
            ("additionalProperties", Object) => self.additional_properties(reader, writer),
            ("$ref", _) => self.accepts(follow(reader)?, writer, kind),
            ("allOf", _) => reader.branches(keyword).into_iter().try_for_each(|it| self.accepts(it, writer, kind)),
            ("anyOf" | "oneOf", _) => self.some_branch(&reader.branches(keyword), keyword == "oneOf", writer, kind),
            ("$dynamicRef" | "$recursiveRef", _) | ("unevaluatedItems", Array) | ("unevaluatedProperties", Object) => {
                Err(Incompatible::undecided(format!("the schemas differ, and the reader has `{keyword}`")))
            }
            _ => check_unchanged(reader, keyword, writer, kind),
        }
    }

    fn some_branch(&mut self, branches: &[Node<'_>], only_one: bool, writer: Node<'_>, kind: Kind) -> Check {
        let mut error = Incompatible::new(format!("the reader does not take the type {}", kind.name()));
        let candidates = Vec::from_iter(branches.iter().filter(|&&branch| allows(resolved(branch), kind)));
        for (index, &&branch) in candidates.iter().enumerate() {
            self.charge(candidates.len())?;
            let mut others = candidates.iter().enumerate().filter(|&(other, _)| other != index);
            error = match self.accepts(branch, writer, kind) {
                Ok(()) if !only_one || others.all(|(_, &&other)| are_disjoint(writer, resolved(other), kind)) => {
                    return Ok(());
                }
                Ok(()) => return Err(Incompatible::undecided("a value may fit two branches of the reader's `oneOf`")),
                // Several branches may cover between them what none does alone.
                Err(cause) if candidates.len() > 1 => cause.in_doubt(),
                Err(cause) => cause,
            };
        }
        Err(error)
    }

    fn properties(&mut self, reader: Node<'_>, writer: Node<'_>) -> Check {
        for (name, wanted) in members(reader, "properties") {
            let mut includes = |written: &Value| self.includes(reader.at(wanted), writer.at(written));
            let outcome = match writer.get("properties").and_then(|properties| properties.get(name)) {
                Some(written) => includes(written),
                None if additional(writer) == true => includes(&ANYTHING).map_err(|_| {
                    let remedy = "a writer with additionalProperties = false leaves room for new properties";
                    Incompatible::new(format!("the writer allows any value for it, and the reader does not; {remedy}"))
                }),
                None => includes(additional(writer)).and_then(|()| {
                    let mut patterns = members(writer, "patternProperties");
                    patterns.try_for_each(|(_, written)| includes(written)).map_err(Incompatible::in_doubt)
                }),
            };
            outcome.and(self.charge(1)).map_err(|error| error.within(name))?;
        }
        Ok(())
    }

    fn pattern_properties(&mut self, reader: Node<'_>, writer: Node<'_>) -> Check {
        for (pattern, wanted) in members(reader, "patternProperties") {
            let named = members(writer, "properties").chain(members(writer, "patternProperties"));
            let candidates: Vec<&Value> = match writer.get("patternProperties").and_then(|all| all.get(pattern)) {
                Some(written) => vec![written],
                None => named.map(|(_, written)| written).chain([additional(writer)]).collect(),
            };
            self.charge(candidates.len())?;
            for written in candidates {
                self.includes(reader.at(wanted), writer.at(written)).map_err(|error| error.within(pattern))?;
            }
        }
        Ok(())
    }

    fn additional_properties(&mut self, reader: Node<'_>, writer: Node<'_>) -> Check {
        let wanted = reader.at(additional(reader));
        let may_match_a_pattern = reader.get("patternProperties").is_some();
        for keyword in ["properties", "patternProperties"] {
            for (name, written) in members(writer, keyword) {
                self.charge(1)?;
                if reader.get(keyword).is_none_or(|known| known.get(name).is_none()) {
                    let outcome = self.includes(wanted, writer.at(written)).map_err(|error| error.within(name));
                    outcome.map_err(|error| if may_match_a_pattern { error.in_doubt() } else { error })?;
                }
            }
        }
        self.includes(wanted, writer.at(additional(writer))).map_err(|error| error.within("(other properties)"))
    }
}

fn follow(node: Node<'_>) -> Result<Node<'_>, Incompatible> {
    node.follow().ok_or_else(|| Incompatible::undecided("a $ref goes by an anchor or an inner $id"))
}

/// A schema that accepts all that `node` does.
fn resolved(node: Node<'_>) -> Node<'_> {
    node.follow().unwrap_or(node)
}

fn listed(json: &Value) -> &[Value] {
    json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice)
}

fn members<'a>(node: Node<'a>, keyword: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    node.get(keyword).and_then(Value::as_object).into_iter().flat_map(Map::iter)
}

fn additional(node: Node<'_>) -> &Value {
    node.get("additionalProperties").unwrap_or(&ANYTHING)
}

fn required(node: Node<'_>) -> BTreeSet<&str> {
    node.get("required").map_or(&[][..], listed).iter().filter_map(Value::as_str).collect()
}

fn is_tuple(node: Node<'_>) -> bool {
    node.get("prefixItems").is_some() || node.get("items").is_some_and(Value::is_array)
}

fn enumerated(node: Node<'_>) -> Option<&[Value]> {
    node.get("const").map(std::slice::from_ref).or(node.get("enum").map(listed))
}

/// False only if its own keywords rule out every value of this `kind`.
fn allows(node: Node<'_>, kind: Kind) -> bool {
    node.json != false
        && node.get("type").is_none_or(|types| kind.is_among(types))
        && enumerated(node).is_none_or(|values| values.iter().any(|value| Kind::of(value) == kind))
}

/// As JSON, all the values of this `kind` that it may allow, if those are few.
fn values_of(node: Node<'_>, kind: Kind) -> Option<BTreeSet<String>> {
    match (enumerated(node), kind) {
        (Some(values), _) => Some(values.iter().filter(|it| Kind::of(it) == kind).map(Value::to_string).collect()),
        (None, Null) => Some(["null".into()].into()),
        (None, Boolean) => Some(["true".into(), "false".into()].into()),
        (None, _) => None,
    }
}

/// True only if no value of this `kind` fits both.
fn are_disjoint(one: Node<'_>, other: Node<'_>, kind: Kind) -> bool {
    // Numbers have several spellings, and so may whatever holds one.
    let differ = |one: Node<'_>, other: Node<'_>, kind: Kind| {
        let values = values_of(one, kind).zip(values_of(other, kind)).filter(|_| matches!(kind, Text | Boolean));
        !allows(one, kind) || !allows(other, kind) || values.is_some_and(|(one, other)| one.is_disjoint(&other))
    };
    let differs_at = |name: &&str| {
        let [one, other] = [one, other].map(|node| match node.get("properties").and_then(|all| all.get(name)) {
            Some(property) => resolved(node.at(property)),
            None if node.get("patternProperties").is_some() => node.at(&ANYTHING),
            None => node.at(additional(node)),
        });
        Kind::ALL.into_iter().all(|kind| differ(one, other, kind))
    };
    differ(one, other, kind) || kind == Object && required(one).union(&required(other)).any(differs_at)
}

/// The keywords of a bound, and which way it gets stricter.
struct Side(&'static str, &'static str, Ordering);

impl Side {
    const LOWER: Self = Self("minimum", "exclusiveMinimum", Ordering::Greater);
    const UPPER: Self = Self("maximum", "exclusiveMaximum", Ordering::Less);
}

fn is_within(reader: Node<'_>, writer: Node<'_>, Side(inclusive, exclusive, stricter): Side) -> bool {
    // Each bound, and whether it is exclusive. In draft 4 that is a flag beside it.
    let [wanted, given] = [reader, writer].map(|node| {
        let is_flagged = node.get(exclusive).is_some_and(|flag| flag == true);
        let bounds = [(node.get(inclusive), is_flagged), (node.get(exclusive), true)];
        Vec::from_iter(bounds.into_iter().filter_map(|(bound, is_open)| Some((bound?.as_number()?, is_open))))
    });
    wanted.iter().all(|&(limit, excludes)| {
        given.iter().any(|&(bound, is_open)| {
            let order = match bound.as_i128().zip(limit.as_i128()) {
                Some((bound, limit)) => Some(bound.cmp(&limit)),
                None => bound.as_f64().partial_cmp(&limit.as_f64()),
            };
            order == Some(stricter) || order == Some(Ordering::Equal) && (is_open || !excludes)
        })
    })
}

/// Any other keyword either only annotates, or has to be the same in both.
fn check_unchanged(reader: Node<'_>, keyword: &str, writer: Node<'_>, kind: Kind) -> Check {
    let group = OPAQUE.iter().find(|(group, about)| group.contains(&keyword) && about.is_none_or(|it| it == kind));
    let is_same =
        |keyword: &&str| reader.get(keyword) == writer.get(keyword) && !reader.get(keyword).is_some_and(has_references);
    match group {
        Some((group, _)) if !group.iter().all(is_same) => {
            Err(Incompatible::undecided(format!("the reader's `{keyword}` is not the writer's")))
        }
        _ => Ok(()),
    }
}

fn has_references(json: &Value) -> bool {
    match json {
        Value::Array(items) => items.iter().any(has_references),
        Value::Object(members) => members.iter().any(|(name, json)| {
            ["$ref", "$dynamicRef", "$recursiveRef"].contains(&name.as_str()) || has_references(json)
        }),
        _ => false,
    }
}
