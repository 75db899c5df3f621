//! The keys behind DIDs.

use std::{fmt, str::FromStr, sync::Arc};

use aws_lc_rs::{
    encoding::{AsBigEndian, EcPublicKeyCompressedBin},
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};

use crate::Did;

const PEM_LABEL: &str = "PRIVATE KEY";
/// All of a secp256k1 key in PKCS#8 but its 32 secret bytes (RFC 5915).
const SECP256K1_HEAD: &[u8] = b"\x30\x3e\x02\x01\x00\x30\x10\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x05\x2b\x81\x04\x00\x0a\x04\x27\x30\x25\x02\x01\x01\x04\x20";
/// The order of each curve's group, as its high and low halves.
const SECP256K1_ORDER: (u128, u128) =
    (0xffffffff_ffffffff_ffffffff_fffffffe, 0xbaaedce6_af48a03b_bfd25e8c_d0364141);
const P256_ORDER: (u128, u128) =
    (0xffffffff_00000000_ffffffff_ffffffff, 0xbce6faad_a7179e84_f3b9cac2_fc632551);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum KeyError {
    #[error("it is not a secp256k1, P-256 or Ed25519 public key in base58btc multibase")]
    Public,
    #[error("it is not a secp256k1, P-256 or Ed25519 private key in PKCS#8 PEM")]
    Private,
    #[error("`{0}` is not a curve; choose secp256k1, p256 or ed25519")]
    Curve(String),
    #[error("the cryptography library failed")]
    Library,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Curve {
    /// The one that every relay and AT Protocol service takes.
    #[default]
    Secp256k1,
    P256,
    Ed25519,
}

impl Curve {
    pub const ALL: [Self; 3] = [Self::Secp256k1, Self::P256, Self::Ed25519];

    /// Its `alg` in a JWT.
    pub fn algorithm(self) -> &'static str {
        match self {
            Self::Secp256k1 => "ES256K",
            Self::P256 => "ES256",
            Self::Ed25519 => "EdDSA",
        }
    }

    /// Its multicodec prefix, and how long a public key is.
    fn encoding(self) -> ([u8; 2], usize) {
        match self {
            Self::Secp256k1 => ([0xe7, 0x01], 33),
            Self::P256 => ([0x80, 0x24], 33),
            Self::Ed25519 => ([0xed, 0x01], 32),
        }
    }

    fn ecdsa(self) -> Option<&'static signature::EcdsaSigningAlgorithm> {
        match self {
            Self::Secp256k1 => Some(&signature::ECDSA_P256K1_SHA256_FIXED_SIGNING),
            Self::P256 => Some(&signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            Self::Ed25519 => None,
        }
    }
}

impl FromStr for Curve {
    type Err = KeyError;

    fn from_str(name: &str) -> Result<Self, KeyError> {
        match name.to_ascii_lowercase().as_str() {
            "secp256k1" => Ok(Self::Secp256k1),
            "p256" | "p-256" => Ok(Self::P256),
            "ed25519" => Ok(Self::Ed25519),
            _ => Err(KeyError::Curve(name.to_owned())),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    curve: Curve,
    point: Vec<u8>,
}

impl PublicKey {
    pub(crate) fn from_multibase(text: &str) -> Result<Self, KeyError> {
        // A fixed buffer makes overlong input fail early.
        let mut buffer = [0; 40];
        let digits = text.strip_prefix('z').ok_or(KeyError::Public)?;
        let length = bs58::decode(digits).onto(&mut buffer).map_err(|_| KeyError::Public)?;
        let on = |curve: Curve| {
            let (prefix, expected) = curve.encoding();
            let point = buffer[..length].strip_prefix(&prefix)?;
            (point.len() == expected).then(|| Self { curve, point: point.to_vec() })
        };
        Curve::ALL.into_iter().find_map(on).ok_or(KeyError::Public)
    }

    pub(crate) fn to_multibase(&self) -> String {
        let bytes = [&self.curve.encoding().0[..], &self.point].concat();
        format!("z{}", bs58::encode(bytes).into_string())
    }

    pub fn curve(&self) -> Curve {
        self.curve
    }

    /// High-S signatures pass, as they do for the AT Protocol's own service tokens.
    pub fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let algorithm: &dyn signature::VerificationAlgorithm = match self.curve {
            Curve::Secp256k1 => &signature::ECDSA_P256K1_SHA256_FIXED,
            Curve::P256 => &signature::ECDSA_P256_SHA256_FIXED,
            Curve::Ed25519 => &signature::ED25519,
        };
        UnparsedPublicKey::new(algorithm, &self.point).verify(message, signature).is_ok()
    }
}

enum Pair {
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

/// A private key. Its text form is PKCS#8 PEM, and `Debug` shows only its DID.
#[derive(Clone)]
pub struct DidKey {
    public: PublicKey,
    pair: Arc<Pair>,
    pkcs8: Arc<[u8]>,
}

impl DidKey {
    pub fn generate(curve: Curve) -> Result<Self, KeyError> {
        let pkcs8 = match curve.ecdsa() {
            Some(algorithm) => EcdsaKeyPair::generate_pkcs8(algorithm, &SystemRandom::new()),
            None => Ed25519KeyPair::generate_pkcs8v1(&SystemRandom::new()),
        };
        pkcs8.ok().and_then(|pkcs8| Self::on(curve, pkcs8.as_ref())).ok_or(KeyError::Library)
    }

    /// The secp256k1 key that these secret bytes are.
    pub fn from_secret(secret: [u8; 32]) -> Result<Self, KeyError> {
        Self::on(Curve::Secp256k1, &[SECP256K1_HEAD, &secret].concat()).ok_or(KeyError::Private)
    }

    fn on(curve: Curve, pkcs8: &[u8]) -> Option<Self> {
        let (point, pair) = match curve.ecdsa() {
            Some(algorithm) => {
                let pair = EcdsaKeyPair::from_pkcs8(algorithm, pkcs8).ok()?;
                let point: EcPublicKeyCompressedBin = pair.public_key().as_be_bytes().ok()?;
                (point.as_ref().to_vec(), Pair::Ecdsa(pair))
            }
            None => {
                let pair = Ed25519KeyPair::from_pkcs8(pkcs8).ok()?;
                (pair.public_key().as_ref().to_vec(), Pair::Ed25519(pair))
            }
        };
        Some(Self { public: PublicKey { curve, point }, pair: pair.into(), pkcs8: pkcs8.into() })
    }

    pub fn to_pem(&self) -> String {
        let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        pem::encode_config(&pem::Pem::new(PEM_LABEL, &*self.pkcs8), style)
    }

    pub fn did(&self) -> Did {
        Did::of(&self.public)
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// 64 bytes. ECDSA gives `r || s` with the low S, which relays insist on.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let pair = match &*self.pair {
            Pair::Ed25519(pair) => return Ok(pair.sign(message).as_ref().to_vec()),
            Pair::Ecdsa(pair) => pair,
        };
        let signature = pair.sign(&SystemRandom::new(), message).map_err(|_| KeyError::Library)?;
        let ([r_high, r_low, s_high, s_low], []) = signature.as_ref().as_chunks() else {
            return Err(KeyError::Library);
        };
        let order = if self.public.curve == Curve::P256 { P256_ORDER } else { SECP256K1_ORDER };
        let s = (u128::from_be_bytes(*s_high), u128::from_be_bytes(*s_low));
        let (low, borrow) = order.1.overflowing_sub(s.1);
        let s = s.min((order.0 - s.0 - u128::from(borrow), low));
        Ok([*r_high, *r_low, s.0.to_be_bytes(), s.1.to_be_bytes()].concat())
    }
}

impl FromStr for DidKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let block = pem::parse(text).map_err(|_| KeyError::Private)?;
        let on = |curve| Self::on(curve, block.contents());
        Curve::ALL.into_iter().find_map(on).ok_or(KeyError::Private)
    }
}

impl PartialEq for DidKey {
    fn eq(&self, other: &Self) -> bool {
        self.public == other.public
    }
}

impl fmt::Debug for DidKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "DidKey({})", self.did())
    }
}
