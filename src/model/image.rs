//! The value of `--image`.

use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct ImageOverride {
    pub name: String,
    pub reference: String,
}

/// An image without its tag and digest.
pub fn name(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    // A colon before the last slash belongs to a registry's port.
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
}

impl FromStr for ImageOverride {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            Some((typed, _)) if name(typed) != typed => {
                Err(format!("write the name without its tag or digest, as {}", name(typed)))
            }
            // An unset variable in a script leaves `app:` behind.
            Some((name, reference))
                if !name.is_empty()
                    && !reference.is_empty()
                    && !reference.ends_with([':', '@'])
                    && !reference.contains(char::is_whitespace) =>
            {
                Ok(Self { name: name.into(), reference: reference.into() })
            }
            _ => Err("write NAME=REF, such as shop/web=shop/web:1.2".into()),
        }
    }
}
