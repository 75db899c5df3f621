use bytes::Bytes;
use nodeboot_relay::protocol::{
    Fields, Frame, Nonce, RawFrame, Registration, RequestFrame, SUBSCRIBE,
};
use nodeboot_trust::{Curve, DidKey};
use proptest::{collection, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

#[test]
fn a_registration_counts_only_for_the_did_that_signed_it() {
    let [own, other] = [(); 2].map(|()| DidKey::generate(Curve::P256).unwrap());
    let signed = Registration::sign(&own, Nonce { nonce: Bytes::from("nonce") }).unwrap();
    assert_eq!(signed.nonce_signed_by(&own.did()), Some(&b"nonce"[..]));
    let renamed = json!(signed).to_string().replace(own.did().as_str(), other.did().as_str());
    let renamed: Registration = serde_json::from_str(&renamed).unwrap();
    assert_eq!(renamed.nonce_signed_by(&other.did()), None);
}

fn any_value() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        any::<i16>().prop_map(Value::from),
        ".{0,8}".prop_map(Value::from),
        collection::btree_map(".{0,4}", ".{0,4}", 0..3).prop_map(|map| json!(map)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn frames_survive_the_wire_and_a_truncated_one_is_no_frame(
        text in ".{0,20}",
        data: Vec<u8>,
        fields in collection::btree_map(".{0,6}", ".{0,6}", 0..4),
        body in any_value(),
        cut: prop::sample::Index,
    ) {
        let params = Fields(fields);
        prop_assert_eq!(&Fields::of_query(&params.to_query()), &params);
        prop_assert!(params.to_headers().len() <= params.0.len());
        let request = RequestFrame { path: text.clone(), params, body, ..RequestFrame::default() };
        for frame in [Frame::Request(request), Frame::Data { subscription_id: text, data: data.into() }] {
            let whole = frame.to_message().into_text().unwrap();
            let part = &whole[..whole.floor_char_boundary(cut.index(whole.len()))];
            prop_assert_eq!(Frame::parse(&Message::text(part)), None);
            prop_assert!(RawFrame::parse(&Message::text(part)).is_none());
            let spaced = format!("{:#}\n", json!(frame));
            let raw = RawFrame::parse(&Message::text(spaced)).unwrap().unwrap();
            prop_assert_eq!(Frame::parse(&raw.to_message()), Some(frame.clone()));
            prop_assert_eq!(Frame::parse(&Message::Text(whole)), Some(frame));
        }
    }

    #[test]
    fn fields_of_any_type_are_refused_or_understood(
        kind in select(&["request", "response", "subscribe", "subscriptionData", "subscriptionClose"][..]),
        name in select(&["requestId", "status", "params", "headers", "body", "data", "code"][..]),
        value in any_value(),
    ) {
        let mut fields = json!({
            "$type": format!("{SUBSCRIBE}#{kind}"), "requestId": "1", "subscriptionId": "1",
            "method": "GET", "path": "/", "nsid": "a", "status": 200,
        });
        prop_assert!(Frame::parse(&Message::text(fields.to_string())).is_some());
        fields[name] = value;
        if let Some(frame) = Frame::parse(&Message::text(fields.to_string())) {
            prop_assert_eq!(Frame::parse(&frame.to_message()), Some(frame));
        }
    }
}
