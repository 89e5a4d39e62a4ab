use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::*;

fn scanned(json: &str) -> Option<BTreeMap<String, &str>> {
    let mut found = BTreeMap::new();
    members(json, |name, value| found.extend([(String::from_utf8(name.into()).unwrap(), value)])).map(|()| found)
}

#[test]
fn it_takes_just_the_objects_that_serde_takes_and_finds_the_same_members() {
    let samples = [
        r#"{"id":"order-000000017","n":-12.5e+3,"items":[{"sku":"é€","qty":10},[],{}],"gift":false,"":null,"t":true}"#,
        " {\n\t\"a\" : [ 0 , 1E9 , 123456789012345678901234 ] ,\r\"b\":{\"n\":\"\\u00e9\\\"\\\\\\/ \u{7f}\"} , \"a\":0.0 } ",
        "{}",
    ];
    let (pieces, mut rng, mut taken) =
        (Vec::from_iter("{}[]\":,\\ \n\0\u{1f}\u{c}-+.019eEutfnlé/!#".chars()), fastrand::Rng::with_seed(7), 0);
    let mut known = KnownNames::default();
    for _ in 0..300_000 {
        let mut text = Vec::from_iter(rng.choice(samples).unwrap().chars());
        for _ in 0..rng.u8(..3) {
            let at = rng.usize(..=text.len());
            text.splice(
                at..text.len().min(at + rng.usize(..2)),
                rng.choice(&pieces).copied().filter(|_| rng.u8(..4) > 0),
            );
        }
        let json = String::from_iter(text);
        let parsed: Option<BTreeMap<String, &RawValue>> = serde_json::from_str(&json).ok();
        let expected = parsed.map(|all| BTreeMap::from_iter(all.into_iter().map(|(name, raw)| (name, raw.get()))));
        let found = scanned(&json);
        // A name with an escape may be declined.
        assert!(found == expected || found.is_none() && json.contains('\\') && !samples.contains(&&*json), "{json:?}");
        let (mut plain, mut predicted) = (Vec::new(), Vec::new());
        let meaning_of = |name: &[u8]| name.first().copied().filter(|&first| first != b'n');
        let is_valid = known.members(&json, meaning_of, |meaning, value| predicted.push((meaning, value)));
        assert_eq!(is_valid, members(&json, |name, value| plain.extend(meaning_of(name).zip(Some(value)))), "{json:?}");
        assert!(is_valid.is_none() || plain == predicted, "{json:?}");
        taken += usize::from(found.is_some());
    }
    assert!((100_000..250_000).contains(&taken), "{taken}");
}

#[test]
fn deep_nesting_is_declined_without_using_up_the_stack() {
    let nested = |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    assert_eq!([31, 32, 1_000_000].map(|depth| scanned(&nested(depth)).is_some()), [true, false, false]);
}
