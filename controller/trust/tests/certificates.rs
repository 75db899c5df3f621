use std::time::{Duration, UNIX_EPOCH};

use nodeboot_trust::{Authority, Certificate, Validity};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[test]
fn a_leaf_is_due_for_renewal_a_month_before_it_ends() {
    let now = UNIX_EPOCH + 20_000 * DAY;
    let stored = Authority::generate("site", now).unwrap().certificate().clone();
    let leaf = Authority::load(stored).unwrap().issue(&["a.example".into()], now).unwrap();
    let validity = Validity::of(&leaf.chain).unwrap();
    assert!(validity.covers(now) && !validity.covers(now + 91 * DAY));
    assert!((now + 59 * DAY..now + 61 * DAY).contains(&validity.renew_at()));
}

#[test]
fn bad_input_is_named() {
    let [one, other] = ["a", "b"].map(|name| Authority::generate(name, UNIX_EPOCH + DAY).unwrap());
    let mixed = Certificate { key: other.certificate().key.clone(), ..one.certificate().clone() };
    let errors =
        [Authority::load(mixed).err(), one.issue(&[], UNIX_EPOCH).err(), Validity::of("x").err()];
    assert_eq!(
        errors.map(|error| error.unwrap().to_string()),
        [
            "the CA's key does not belong to its certificate",
            "a certificate needs at least one name",
            "it holds no certificate in PEM"
        ]
    );
}
