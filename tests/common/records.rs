//! Made-up records of the kinds that caches hold. The benchmarks and the store's tests use them too.
//!
//! Their words follow Zipf's law over 5,000 made-up ones, and their ids and numbers are random, so
//! that a dictionary cannot learn them all.

use std::sync::LazyLock;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A database row in MessagePack.
    Row,
    /// JSON, a fifth of it random tokens.
    Session,
    /// A piece of HTML with prose in it.
    Page,
    /// JSON with a list of objects.
    Order,
    /// Those four in turn.
    Mixed,
    /// What a client has compressed or encrypted.
    Random,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Row, Self::Session, Self::Page, Self::Order, Self::Mixed, Self::Random];

    /// The same bytes for the same `id`.
    pub fn record(self, id: usize) -> Vec<u8> {
        let rng = &mut Rng::with_seed((id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        match self {
            Self::Row => row(rng),
            Self::Session => session(rng).into(),
            Self::Page => page(rng).into(),
            Self::Order => order(rng).into(),
            Self::Mixed => Self::ALL[id % 4].record(id),
            Self::Random => std::iter::repeat_with(|| rng.u8(..)).take(300).collect(),
        }
    }

    /// Records end to end, cut to `len` bytes.
    pub fn cut(self, id: usize, len: usize) -> Vec<u8> {
        (0..).flat_map(|part: usize| self.record(id ^ part << 40)).take(len).collect()
    }
}

fn row(rng: &mut Rng) -> Vec<u8> {
    let text = |text: &str| [&[0xa0 | text.len() as u8], text.as_bytes()].concat();
    let number = |number: u32| [&[0xce], &number.to_be_bytes()[..]].concat();
    let fields = [
        ("id", number(rng.u32(..50_000_000))),
        ("name", text(&words(rng, 2))),
        ("city", text(&words(rng, 1))),
        ("status", text(pick(rng, &["active", "active", "pending", "closed"]))),
        ("balance", number(rng.u32(..100_000))),
        ("updated_at", number(1_790_000_000 + rng.u32(..9_000_000))),
    ];
    let fields = fields.into_iter().flat_map(|(name, value)| [text(name), value]).flatten();
    [0x86].into_iter().chain(fields).collect()
}

fn session(rng: &mut Rng) -> String {
    format!(
        r#"{{"user_id":{},"email":"{}@{}.example","csrf_token":"{:032x}","locale":"{}","roles":[{}],"last_seen":"{}","ip":"10.{}.{}.{}","two_factor":{}}}"#,
        rng.u32(..50_000_000),
        words(rng, 1),
        words(rng, 1),
        rng.u128(..),
        pick(rng, &["en-US", "en-GB", "de-DE", "ja-JP", "pt-BR"]),
        pick(rng, &[r#""member""#, r#""member","editor""#, r#""guest""#]),
        date(rng),
        rng.u8(..),
        rng.u8(..),
        rng.u8(..),
        rng.bool(),
    )
}

fn page(rng: &mut Rng) -> String {
    let (id, title, date) = (rng.u32(..900_000), words(rng, 4), date(rng));
    let paragraphs = String::from_iter(
        (0..rng.u8(1..4)).map(|_| format!("<p class=\"card-text\">{}.</p>\n", words(rng, 20))),
    );
    format!(
        "<article class=\"card shadow-sm\" id=\"post-{id}\">\n<h2 class=\"card-title\"><a \
         href=\"/posts/{id}\">{title}</a></h2>\n<time class=\"text-muted\" \
         datetime=\"{date}\"></time>\n{paragraphs}<footer class=\"card-footer\"><a \
         href=\"/posts/{id}#comments\">{} comments</a></footer>\n</article>",
        rng.u8(..),
    )
}

fn order(rng: &mut Rng) -> String {
    let lines = Vec::from_iter((0..rng.u8(2..9)).map(|_| {
        format!(
            r#"{{"sku":"SKU-{:05}","title":"{}","quantity":{},"unit_price":{{"amount":{}.99,"currency":"EUR"}},"gift_wrap":false,"warehouse":"{}"}}"#,
            rng.u32(..20_000),
            words(rng, 3),
            rng.u8(1..4),
            rng.u8(..),
            pick(rng, &["north", "south", "partner"]),
        )
    }));
    format!(
        r#"{{"order_id":{},"created_at":"{}","status":"{}","customer":{{"id":{},"name":"{}"}},"shipping_address":{{"street":"{} {}","city":"{}","postal_code":"{:05}"}},"line_items":[{}]}}"#,
        rng.u32(..),
        date(rng),
        pick(rng, &["paid", "shipped", "delivered", "refunded"]),
        rng.u32(..50_000_000),
        words(rng, 2),
        words(rng, 1),
        rng.u8(1..),
        words(rng, 1),
        rng.u32(..100_000),
        lines.join(","),
    )
}

fn date(rng: &mut Rng) -> String {
    let [month, day, hour, minute, second] = [1..13, 1..29, 0..24, 0..60, 0..60].map(|n| rng.u8(n));
    format!("2026-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z")
}

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn words(rng: &mut Rng, count: usize) -> String {
    static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let rng = &mut Rng::with_seed(1);
        let syllable = |rng: &mut Rng| {
            [&b"bcdfghklmnprstvw"[..], b"aeiou"].map(|of| char::from(of[rng.usize(..of.len())]))
        };
        let word = |rank: u32| (0..1 + (rank + 1).ilog10()).flat_map(|_| syllable(rng)).collect();
        (0..5000).map(word).collect()
    });
    let word = |_| WORDS[(WORDS.len() as f64).powf(rng.f64()) as usize - 1].as_str();
    Vec::from_iter((0..count).map(word)).join(" ")
}
