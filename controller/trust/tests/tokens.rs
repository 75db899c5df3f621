//! `atproto-vectors.json` was made with npm's `@atproto/crypto` and `@atproto/xrpc-server`, at the
//! versions that it records: `Secp256k1Keypair.create` or `P256Keypair.create`, then
//! `createServiceJwt` with and without `lxm`. Those packages have no Ed25519, so that key is
//! Node's own, handed to the same `createServiceJwt`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nodeboot_trust::{Claims, Curve, Did, DidKey, Token, TokenError, document_key};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

const AUDIENCE: &str = "did:web:door.example";
const MINUTE: Duration = Duration::from_secs(60);

fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000)
}

fn verify(text: &str, at: SystemTime) -> Result<Claims, TokenError> {
    let token = Token::parse(text, AUDIENCE, at)?;
    token.verify(&token.claimed_issuer().key().ok_or(TokenError::Signature)?).cloned()
}

fn token(key: &DidKey) -> String {
    Claims::new(key.did(), AUDIENCE, now(), MINUTE).sign(key).unwrap()
}

fn signed_by(key: &DidKey, header: Value, claims: Value) -> String {
    let text = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{text}.{}", URL_SAFE_NO_PAD.encode(key.sign(text.as_bytes()).unwrap()))
}

#[test]
fn tokens_made_by_the_atproto_packages_verify() {
    let file: Value = serde_json::from_str(include_str!("atproto-vectors.json")).unwrap();
    let vectors = file["vectors"].as_array().unwrap();
    assert_eq!(vectors.len(), 6);
    for vector in vectors {
        let claims = verify(vector["token"].as_str().unwrap(), now()).unwrap();
        assert_eq!(claims.issuer.as_str(), vector["did"]);
        assert_eq!(claims.issuer.key().unwrap().curve().algorithm(), vector["alg"]);
        assert_eq!(claims.method.as_deref(), vector["lxm"].as_str());
    }
}

#[test]
fn a_key_of_each_curve_survives_as_text_and_its_tokens_verify() {
    for curve in Curve::ALL {
        let key = DidKey::generate(curve).unwrap();
        let read: DidKey = key.to_pem().parse().unwrap();
        assert_eq!(read.public().curve(), curve);
        assert_eq!(verify(&token(&read), now()).unwrap().issuer, key.did());
    }
}

#[test]
fn ecdsa_signatures_have_the_low_s() {
    for curve in [Curve::Secp256k1, Curve::P256] {
        let key = DidKey::generate(curve).unwrap();
        for message in 0..32 {
            let signature = key.sign(&[message]).unwrap();
            assert!(signature[32] < 0x80 && key.public().signed(&[message], &signature));
        }
    }
}

#[test]
fn audience_and_dates_are_checked() {
    let key = DidKey::generate(Curve::P256).unwrap();
    assert_eq!(verify(&token(&key), now() + MINUTE), Err(TokenError::Expired));
    let error = Token::parse(&token(&key), "did:web:other", now()).unwrap_err();
    assert_eq!(error.to_string(), "the token's audience is not did:web:other");
    let early = json!({"iss": key.did(), "aud": AUDIENCE, "exp": u64::MAX, "nbf": u64::MAX});
    let early = signed_by(&key, json!({"alg": "ES256"}), early);
    assert_eq!(verify(&early, now()), Err(TokenError::Early));
    let endless = json!({"iss": key.did(), "aud": AUDIENCE});
    let error = verify(&signed_by(&key, json!({"alg": "ES256"}), endless), now()).unwrap_err();
    assert!(error.to_string().contains("missing field `exp`"), "{error}");
}

#[test]
fn the_key_decides_the_algorithm_and_only_the_issuer_can_sign() {
    let [key, other] = [(); 2].map(|()| DidKey::generate(Curve::Secp256k1).unwrap());
    let claims = json!({"iss": key.did(), "aud": AUDIENCE, "exp": u64::MAX});
    let outcome = |key, header| verify(&signed_by(key, header, claims.clone()), now());
    for algorithm in ["none", "HS256", "ES256", "EdDSA"] {
        assert_eq!(outcome(&key, json!({"alg": algorithm})), Err(TokenError::Algorithm("ES256K")));
    }
    assert_eq!(outcome(&other, json!({"alg": "ES256K"})), Err(TokenError::Signature));
    assert_eq!(outcome(&key, json!({"alg": "ES256K", "typ": "at+jwt"})), Err(TokenError::Type));
}

#[test]
fn a_did_tells_where_its_document_is_and_nothing_else_gets_into_that_url() {
    let url = |did: &str| did.parse::<Did>().map(|did| did.document_url("https://plc.example/"));
    let web = "https://a.example:8443/.well-known/did.json";
    assert_eq!(url("did:web:a.example%3A8443"), Ok(Some(web.into())));
    let plc = "did:plc:abcdefghijklmnopqrstuvwx";
    assert_eq!(url(plc), Ok(Some(format!("https://plc.example/{plc}"))));
    for bad in ["did:web:a/b", "did:web:a@b", "did:web:a:b", "did:web:", "did:plc:..", "did:x:y"] {
        assert!(url(bad).unwrap_err().to_string().contains(bad));
    }
}

#[test]
fn a_document_gives_its_atproto_key_and_only_for_its_own_did() {
    let [first, wanted] = [(); 2].map(|()| DidKey::generate(Curve::P256).unwrap());
    let method = |id: &str, key: &DidKey| json!({"id": id, "publicKeyMultibase": key.did().as_str().strip_prefix("did:key:")});
    let methods = [method("#other", &first), method("did:web:a.example#atproto", &wanted)];
    let document = json!({"id": "did:web:a.example", "verificationMethod": methods}).to_string();
    let key_of = |did: &str| document_key(&did.parse().unwrap(), document.as_bytes());
    assert_eq!(&key_of("did:web:a.example").unwrap(), wanted.public());
    let error = key_of("did:web:b.example").unwrap_err();
    assert_eq!(error.to_string(), "the document is about another DID");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_text_is_refused(text in "\\PC{0,40}(\\.[A-Za-z0-9_-]{0,60}){0,3}") {
        prop_assert!(verify(&text, now()).is_err());
    }

    #[test]
    fn arbitrary_claims_are_refused(
        issuer in "did:(key:z(Q3s|Dna|6Mk)[1-9a-km-z]{44,46}|web:\\PC{0,9}|plc:\\PC{24})",
        expires: f64,
        signature in prop::collection::vec(any::<u8>(), 60..68),
    ) {
        let claims = json!({"iss": issuer, "aud": AUDIENCE, "exp": expires as u64}).to_string();
        let parts = [br#"{"alg":"ES256K"}"#, claims.as_bytes(), &signature];
        let text = parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
        prop_assert!(verify(&text, now()).is_err());
    }

    #[test]
    fn a_token_with_any_byte_changed_is_refused(
        curve in prop::sample::select(&Curve::ALL[..]),
        place: prop::sample::Index,
        byte in 0x20_u8..0x7f,
    ) {
        let mut text = token(&DidKey::generate(curve).unwrap()).into_bytes();
        let is_same = std::mem::replace(place.get_mut(&mut text), byte) == byte;
        prop_assert_eq!(verify(str::from_utf8(&text).unwrap(), now()).is_ok(), is_same);
    }
}
