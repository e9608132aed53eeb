//! The logins of `-Y FILE`: a `USER:PASSWORD` on each line.
//!
//! A check takes the same time whichever entry matches and however much of one does. No message
//! quotes the file.

use subtle::{Choice, ConstantTimeEq};

/// The most bytes in a line.
const LINE_LIMIT_BYTES: usize = 256;
/// The most logins in a file. Every one is compared at each try, on a core that has requests to run.
const ENTRY_LIMIT: usize = 256;

pub struct Passwords(Vec<Login>);

/// A user and a password at a fixed size, so that comparing tells nothing of their lengths. Words
/// are compared, since each constant-time step costs the same whatever its width.
struct Login([u64; Self::WORDS]);

impl Login {
    const WORDS: usize = 1 + LINE_LIMIT_BYTES / 8;

    fn new(user: &[u8], password: &[u8]) -> Option<Self> {
        if user.len() + 1 + password.len() > LINE_LIMIT_BYTES {
            return None;
        }
        let mut words = [0; Self::WORDS];
        words[0] = (user.len() as u64) << 32 | password.len() as u64;
        for (at, &byte) in user.iter().chain(password).enumerate() {
            words[1 + at / 8] |= u64::from(byte) << (at % 8 * 8);
        }
        Some(Self(words))
    }
}

impl Passwords {
    pub fn parse(file: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(file).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or("is not UTF-8 text: save it as that")?;
        let mut logins = Vec::new();
        for (line, number) in text.lines().zip(1..) {
            if !line.trim().is_empty() && !line.trim_start().starts_with('#') {
                logins
                    .push(parse_line(line).map_err(|problem| format!("line {number} {problem}"))?);
            }
        }
        match logins.len() {
            0 => Err("has no logins: write a USER:PASSWORD on each line".into()),
            1..=ENTRY_LIMIT => Ok(Self(logins)),
            _ => Err(format!("has too many logins: keep it to {ENTRY_LIMIT}")),
        }
    }

    pub fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        Login::new(user, password).is_some_and(|tried| {
            self.0
                .iter()
                .fold(Choice::from(0), |found, login| found | login.0.ct_eq(&tried.0))
                .into()
        })
    }
}

fn parse_line(line: &str) -> Result<Login, String> {
    let (user, password) = line
        .split_once(':')
        .filter(|(user, password)| !user.is_empty() && !password.is_empty())
        .ok_or("lacks a user or a password: write USER:PASSWORD")?;
    // Nobody can see whether such a space was meant, and either guess would lock somebody out.
    if user.contains(char::is_whitespace) || password.trim() != password {
        return Err("has a space in the user or at an end of the password: remove it".into());
    }
    if password.contains(char::is_control) {
        return Err("has a control character: end each line with LF or CRLF".into());
    }
    Login::new(user.as_bytes(), password.as_bytes())
        .ok_or_else(|| format!("is too long: keep it to {LINE_LIMIT_BYTES} bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_work_as_editors_save_them() {
        for file in [
            "ann:s3:cr et\nbob:pässword\n",
            "ann:s3:cr et\nbob:pässword",
            "ann:s3:cr et\r\nbob:pässword\r\n",
            "\n# staff\nann:s3:cr et\n  \n\nbob:pässword\n\n",
        ] {
            let passwords = Passwords::parse(file.as_bytes()).unwrap();
            assert!(passwords.verify(b"ann", b"s3:cr et"), "{file:?}");
            assert!(passwords.verify(b"bob", "pässword".as_bytes()), "{file:?}");
        }
    }

    #[test]
    fn only_a_whole_login_matches() {
        let passwords = Passwords::parse(b"ann:secret\nbob:other\nann:next\n").unwrap();
        assert!(passwords.verify(b"ann", b"next"));
        for (user, password) in [
            ("ann", "other"),
            ("ann", "secre"),
            ("ann", "secret\0"),
            ("anns", "ecret"),
            ("Ann", "secret"),
            ("", ""),
            ("ann", &"secret".repeat(100)),
        ] {
            assert!(!passwords.verify(user.as_bytes(), password.as_bytes()), "{user} {password}");
        }
    }

    #[test]
    fn the_longest_line_counts_to_its_last_byte() {
        let password = "p".repeat(LINE_LIMIT_BYTES - 2);
        let passwords = Passwords::parse(format!("u:{password}").as_bytes()).unwrap();
        assert!(passwords.verify(b"u", password.as_bytes()));
        assert!(!passwords.verify(b"u", format!("{}q", &password[1..]).as_bytes()));
    }

    #[test]
    fn a_bad_file_is_refused_without_being_quoted() {
        for (file, problem) in [
            ("\n\n", "no logins"),
            ("ann:x\nhunter2\n", "line 2 lacks"),
            ("hunter2:\n", "line 1 lacks"),
            ("ann: hunter2\n", "line 1 has a space"),
            ("ann:hunter2\rbob:x\r", "line 1 has a space"),
            ("ann:hunter2\rbob:x", "line 1 has a control character"),
            ("a\0:\0hunter2\0", "not UTF-8"),
            (&format!("ann:{}", "hunter2".repeat(40)), "line 1 is too long"),
            (&"ann:hunter2\n".repeat(ENTRY_LIMIT + 1), "too many"),
        ] {
            let error = Passwords::parse(file.as_bytes()).err().unwrap();
            assert!(error.contains(problem) && !error.contains("hunter2"), "{error}");
        }
    }
}
