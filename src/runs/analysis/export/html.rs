//! Markup that is safe by construction: text gets in only by being escaped.

use std::fmt;

use crate::support::text;

#[derive(Debug, Clone, Default)]
pub struct Html(String);

impl Html {
    pub fn text(text: &str) -> Self {
        let mut escaped = String::with_capacity(text.len());
        for character in text::printable_lines(text).chars() {
            match character {
                '&' => escaped += "&amp;",
                '<' => escaped += "&lt;",
                '>' => escaped += "&gt;",
                '"' => escaped += "&quot;",
                '\'' => escaped += "&#39;",
                plain => escaped.push(plain),
            }
        }
        Self(escaped)
    }

    /// Markup that is part of the program.
    pub fn fixed(markup: &'static str) -> Self {
        Self(markup.to_owned())
    }

    pub fn element(
        name: &'static str,
        attributes: &[(&'static str, &dyn fmt::Display)],
        inside: impl Into<Self>,
    ) -> Self {
        let attribute =
            |(name, value): &(&str, &dyn fmt::Display)| format!(" {name}=\"{}\"", Self::text(&value.to_string()).0);
        Self(format!("<{name}{}>{}</{name}>", String::from_iter(attributes.iter().map(attribute)), inside.into().0))
    }

    pub fn tag(name: &'static str, inside: impl Into<Self>) -> Self {
        Self::element(name, &[], inside)
    }

    pub fn classed(name: &'static str, class: &str, inside: impl Into<Self>) -> Self {
        Self::element(name, &[("class", &class)], inside)
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl From<&str> for Html {
    fn from(text: &str) -> Self {
        Self::text(text)
    }
}

impl From<String> for Html {
    fn from(text: String) -> Self {
        Self::text(&text)
    }
}

impl FromIterator<Self> for Html {
    fn from_iter<Parts: IntoIterator<Item = Self>>(parts: Parts) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

impl<const N: usize> From<[Self; N]> for Html {
    fn from(parts: [Self; N]) -> Self {
        parts.into_iter().collect()
    }
}
