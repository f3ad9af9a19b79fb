//! Guessing which tensors a model will ask for next.
//!
//! A file lists its tensors by the alphabet, where layer 10 precedes layer 2. A model goes through
//! its layers by number, and asks for the same things of each in the same order. So the names are
//! split at their first number into a *layer* (`model.layers.7`) and a *role*
//! (`model.layers._.mlp.up_proj.weight`), and what was seen of a role foretells its next layer.

#![forbid(unsafe_code)]

use std::collections::HashMap;

/// How many tensors one forecast looks at, so that its cost does not grow with the model.
const MAX_SCANNED: usize = 4096;

/// Tensors are known by their positions among the names given. `R` is what a request says besides.
#[derive(Debug)]
pub(crate) struct Forecast<R> {
    tensors: Vec<Entry>,
    /// The tensors of each layer, in the order of their names. One with no number is a layer alone.
    layers: Vec<Vec<usize>>,
    roles: Vec<Role<R>>,
    roles_asked: usize,
    /// The layer of the latest request.
    current: usize,
}

#[derive(Clone, Debug, Default)]
struct Entry {
    layer: usize,
    role: usize,
    /// Asked for, or loaded ahead. Each is foretold once, which bounds the cost of bad guesses.
    is_done: bool,
}

#[derive(Clone, Debug)]
enum Role<R> {
    Unknown,
    /// The model left a layer without asking for it.
    Passed,
    /// Its place among the roles that were asked for, and its latest request.
    Asked(usize, R),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Piece<'a> {
    Number(u64),
    Text(&'a str),
}

impl<R: Copy> Forecast<R> {
    pub(crate) fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let piece = |text: &'a str| text.parse().map_or(Piece::Text(text), Piece::Number);
        let names = names.map(|name| name.split('.').map(piece).collect::<Vec<_>>());
        let mut names: Vec<_> = names.zip(0..).collect();
        names.sort_unstable();

        let mut tensors = vec![Entry::default(); names.len()];
        let (mut layers, mut roles) = (Vec::<Vec<usize>>::new(), HashMap::new());
        let mut last_layer = None;
        for (name, position) in &names {
            let number = name.iter().position(|piece| matches!(piece, Piece::Number(_)));
            let (layer, rest) = name.split_at(number.map_or(name.len(), |at| at + 1));
            if last_layer.replace(layer) != Some(layer) {
                layers.push(Vec::new());
            }
            let (family, next) = (&layer[..number.unwrap_or(layer.len())], roles.len());
            let role = *roles.entry((family, rest)).or_insert(next);
            let layer = layers.len() - 1;
            layers[layer].push(*position);
            tensors[*position] = Entry { layer, role, is_done: false };
        }
        Self {
            tensors,
            layers,
            roles: vec![Role::Unknown; roles.len()],
            roles_asked: 0,
            current: 0,
        }
    }

    pub(crate) fn note_request(&mut self, position: usize, request: R) {
        let Entry { layer, role, .. } = self.tensors[position];
        self.tensors[position].is_done = true;
        let place = match self.roles[role] {
            Role::Asked(place, _) => place,
            _ => self.roles_asked,
        };
        let is_repeated = place < self.roles_asked;
        self.roles_asked += usize::from(!is_repeated);
        self.roles[role] = Role::Asked(place, request);
        if is_repeated && layer != self.current {
            for &left in &self.layers[self.current] {
                let role = &mut self.roles[self.tensors[left].role];
                if matches!(role, Role::Unknown) {
                    *role = Role::Passed;
                }
            }
        }
        self.current = layer;
    }

    pub(crate) fn note_loaded(&mut self, position: usize) {
        self.tensors[position].is_done = true;
    }

    /// The tensors to expect, the soonest first, each with the latest request for its role.
    pub(crate) fn upcoming(&self) -> impl Iterator<Item = (usize, Option<R>)> {
        let layers = self.layers[self.current..].iter().scan(0, |scanned, layer| {
            (std::mem::replace(scanned, *scanned + layer.len()) < MAX_SCANNED).then_some(layer)
        });
        layers.flat_map(|layer| {
            let expect = |&position: &usize| {
                let tensor = &self.tensors[position];
                match self.roles[tensor.role] {
                    _ if tensor.is_done => None,
                    Role::Passed => None,
                    Role::Unknown => Some((usize::MAX, position, None)),
                    Role::Asked(place, request) => Some((place, position, Some(request))),
                }
            };
            let mut expected: Vec<_> = layer.iter().filter_map(expect).collect();
            expected.sort_by_key(|&(place, ..)| place);
            expected.into_iter().map(|(_, position, request)| (position, request))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Model {
        names: Vec<String>,
        forecast: Forecast<char>,
    }

    impl Model {
        fn new() -> Self {
            let layer =
                |n| ["down", "inv_freq", "q", "up"].map(|role| format!("layers.{n}.{role}"));
            let mut names: Vec<String> = (0..12).flat_map(layer).collect();
            names.extend(["embed".to_owned(), "norm".to_owned()]);
            names.sort();
            Self { forecast: Forecast::new(names.iter().map(String::as_str)), names }
        }

        fn position(&self, name: &str) -> usize {
            self.names.iter().position(|other| other == name).unwrap()
        }

        fn ask(&mut self, requests: &[(&str, char)]) {
            for &(name, request) in requests {
                self.forecast.note_request(self.position(name), request);
            }
        }

        fn upcoming(&self, count: usize) -> Vec<String> {
            let show = |(position, request): (usize, Option<char>)| {
                format!("{} {}", self.names[position], request.unwrap_or('?'))
            };
            self.forecast.upcoming().take(count).map(show).collect()
        }
    }

    #[test]
    fn layers_are_expected_by_number_and_not_by_the_alphabet() {
        let mut model = Model::new();
        model.ask(&[("embed", 'a')]);
        let layers: Vec<_> = model.upcoming(48).into_iter().step_by(4).collect();
        assert_eq!(layers, (0..12).map(|n| format!("layers.{n}.down ?")).collect::<Vec<_>>());
    }

    #[test]
    fn one_layer_foretells_the_order_and_the_requests_of_the_next_and_what_it_leaves_out() {
        let mut model = Model::new();
        model.ask(&[("layers.0.q", 'a'), ("layers.0.up", 'b'), ("layers.0.down", 'c')]);
        model.ask(&[("layers.1.q", 'a')]);
        let expected = ["layers.1.up b", "layers.1.down c", "layers.2.q a", "layers.2.up b"];
        assert_eq!(model.upcoming(4), expected);
        assert!(model.upcoming(100).iter().all(|name| !name.contains("inv_freq")));
    }

    #[test]
    fn a_tensor_is_foretold_once() {
        let mut model = Model::new();
        model.ask(&[("layers.11.q", 'a')]);
        model.forecast.note_loaded(model.position("layers.11.down"));
        assert_eq!(model.upcoming(9), ["layers.11.inv_freq ?", "layers.11.up ?", "norm ?"]);
    }

    #[test]
    fn a_checkpoint_with_no_tensors_has_an_empty_forecast() {
        assert_eq!(Forecast::<()>::new([].into_iter()).upcoming().count(), 0);
    }
}
