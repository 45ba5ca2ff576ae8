"""Finding logs that are keyed by agent name, as PettingZoo and RLlib give them.

Whichever way one is nested, it is first turned into a dict of columns, roles outermost. A column
is a list with a dict of agents for each step, a dict with the arrays of each agent, or a value
that all share.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from rollstore.errors import SourceError, listing
from rollstore.logs.arrays import ARRAYS
from rollstore.logs.findings import Findings
from rollstore.logs.layouts import groups
from rollstore.logs.layouts.helpers.agent_axis import ALL, AgentLog, names_in, stack_logs
from rollstore.logs.layouts.helpers.columns import EMPTY, as_text, by_key, flatten, unbox
from rollstore.logs.layouts.helpers.roles import Roles, named_keys, names_steps, roles_of
from rollstore.logs.layouts.helpers.tuple_order import infer_order
from rollstore.logs.layouts.helpers.wrappers import is_step
from rollstore.logs.limits import over_limit
from rollstore.logs.tree import Tree, natural_key
from rollstore.logs.vocabulary import END_FLAGS, names_episode
from rollstore.recipe import Recipe

_DEEPEST = 5  # How many levels of wrapping and of episodes are searched.
_SAMPLE = 200  # The first elements are enough to tell steps from episodes.
_MOST_AGENTS_TRIED = 8  # For the order of tuples.
# Groups of arrays may as well be episodes or splits, so only such names make them agents.
_AGENT = re.compile(
    r"(.*[_ -])?(agent|player|adversary|robot|drone|uav|vehicle|predator|prey|pursuer|evader"
    r"|speaker|listener|archer|knight|piston|paddle|walker|red|blue)[_ -]?(\d+|[a-z])?",
    re.I,
)


class NamedAgents(NamedTuple):
    """A tree whose logs have an axis for agents, and the recipe that reads it."""

    tree: Tree
    recipe: Recipe
    names: list[str]  # In the order of the axis. Empty if the tree is as it was.


def stack_agents(tree: Tree, recipe: Recipe, findings: Findings) -> NamedAgents:
    """Put the agents of each log in a tree on one axis, if it has such logs."""
    unchanged = NamedAgents(tree, recipe, [])
    if recipe.read.multi_agent is False or recipe.read.layout in ("vector", "stacked"):
        return unchanged
    search = _Search(recipe, findings)
    rebuilt = search.rebuilt(tree, _DEEPEST)
    names = _in_order(name for log in search.logs for name in log.names)
    if len(names) < search.fewest_names:
        return unchanged
    if len(names) > recipe.limits.fields:
        raise over_limit("fields", f"It names {len(names):,} agents")
    stacked = stack_logs(search.logs, names, findings)
    if stacked is None:
        return unchanged
    for log, arrays in zip(search.logs, stacked, strict=True):
        log.columns.clear()  # The rebuilt tree holds this very dict.
        log.columns.update(arrays)
    findings.reasons["read.multi_agent"] = f"its agents are {listing(names)}"
    for role, position in search.order.items():
        findings.decided(f"roles.{role}", position, "the tuples follow on from each other")
    layout = recipe.read.layout if recipe.read.layout in ("groups", "ring") else "auto"
    return NamedAgents(
        rebuilt, search.recipe.changed("read", multi_agent=True, layout=layout), names
    )


class _Search:
    """Collects the logs of named agents in a tree."""

    def __init__(self, recipe: Recipe, findings: Findings) -> None:
        self.recipe, self._findings = recipe, findings
        self.logs: list[AgentLog] = []
        self.order: dict[str, int] = {}  # The positions that were inferred for tuples.
        self.fewest_names = 1

    def rebuilt(self, given: Tree, depth: int) -> Tree:
        """The tree with a dict of columns in place of each log of named agents."""
        node = unbox(given)
        if not (depth and isinstance(node, dict | list | tuple) and node):
            return given
        # With `groups`, the recipe says that the outermost groups are episodes.
        may_be_log = self.recipe.read.layout != "groups" or depth < _DEEPEST
        if may_be_log and isinstance(node, dict):
            node = _by_step(node)
        node = _nested(node) if isinstance(node, dict) else self._with_named_positions(node)
        columns = self._of_arrays(node) if isinstance(node, dict) else self._of_steps(node)
        if may_be_log and columns and (log := self._with_agents(columns)):
            self.logs.append(log)
            return log.columns
        if isinstance(node, dict):
            if names_steps(node, self.recipe):
                return given
            return {key: self.rebuilt(child, depth - 1) for key, child in node.items()}
        before, episodes = len(self.logs), []
        for element in node:
            episodes.append(self.rebuilt(element, depth - 1))
            is_empty = isinstance(element, dict | list | tuple) and not element
            if len(self.logs) == before and not is_empty:
                return given
        return episodes

    def _roles(self, keys: Iterable[Any]) -> Roles | None:
        """The roles of these keys, if they have an action and more. Errors are left for later."""
        texts = dict.fromkeys(map(as_text, keys), EMPTY)
        if not names_steps(texts, self.recipe):
            return None
        try:
            roles = roles_of(texts, self.recipe)
        except SourceError:
            return None
        return roles if "action" in roles.key and len(roles.key) > 1 else None

    def _with_agents(self, columns: dict[str, Tree]) -> AgentLog | None:
        """The log, if those who act are also named under two of: observation, reward and flags.

        One robot with two arms may have the same names under its observation and its action.
        """
        if (roles := self._roles(columns)) is None:
            return None

        def under(*wanted: str) -> list[str]:
            return [name for key in roles.keys_of(*wanted) for name in names_in(columns[key])]

        if not (acting := under("action")):
            return None
        seen, rewarded, flagged = under("observation"), under("reward"), under(*END_FLAGS)
        names = [*acting, *(name for name in rewarded if name in seen or name in flagged)]
        votes = sum(set(acting) <= set(each) <= set(names) for each in (seen, rewarded, flagged))
        enough = votes >= (1 if self.recipe.read.multi_agent else 2) and set(rewarded) <= set(names)
        return AgentLog(columns, roles, names) if enough else None

    def _of_arrays(self, node: dict[Any, Tree]) -> dict[str, Tree] | None:
        """The columns of a dict that holds a whole log."""
        if names_steps(node, self.recipe):
            return {as_text(key): unbox(value) for key, value in node.items()}
        given = {name: unbox(value) for name, value in node.items() if self._is_own_log(value)}
        names = list(map(as_text, given))
        if not names or any(map(names_episode, names)):
            return None
        if not all(map(_AGENT.fullmatch, names)):
            numbered = groups.recognises(node, self.recipe)
            if not self.recipe.read.multi_agent:
                if len(names) > 1 and not numbered and self.recipe.read.layout == "auto":
                    self._findings.doubts[
                        f"If {listing(names)} are agents, set read.multi_agent = true."
                    ] = None
                return None
            if numbered and self._has_agent_axis(next(iter(given.values()))):
                return None
        agents = {k: own if isinstance(own, dict) else by_key(own) for k, own in given.items()}
        return self._roles_first(node, agents)

    def _is_own_log(self, value: Tree) -> bool:
        """Whether this may be the arrays of one agent, or a list of its steps."""
        value = unbox(value)
        listed = isinstance(value, list | tuple) and value
        first = unbox(value[0]) if listed else value
        if not isinstance(first, dict) or (roles := self._roles(first)) is None:
            return False
        if not listed:
            return True
        outcomes = [first.get(key) for key in roles.keys_of("reward", *END_FLAGS)]
        are_steps = all(map(_is_single, outcomes)) and not any(map(names_in, outcomes))
        return are_steps and set(map(type, value)) == {dict}

    def _has_agent_axis(self, group: Tree) -> bool:
        log = flatten(group) if isinstance(group, dict) else {}
        arrays = (log[key] for key in roles_of(log, self.recipe).keys_of("observation", "action"))
        widths = {array.shape[1:2] for array in arrays if isinstance(array, ARRAYS)}
        return len(widths) == 1 and () not in widths

    def _roles_first(self, node: dict[Any, Tree], agents: dict[Any, Tree]) -> dict[str, Tree]:
        """A step or a log with roles outermost. What stands beside the agents is kept."""
        self.fewest_names = 2  # A single group is only a wrapper.
        turned: dict[str, Tree] = {}
        for name, own in agents.items():
            for key, value in own.items():
                turned.setdefault(as_text(key), {})[name] = value
        for key, value in node.items():
            if key not in agents and value is not None:
                key = as_text(key)
                turned[f"shared_{key}" if key in turned else key] = value
        return turned

    def _of_steps(self, node: Tree) -> dict[str, Tree] | None:
        """The columns of a list of single steps. None for any other list."""
        first = self._step(node[0])
        if first is None or (roles := self._roles(first)) is None:
            return None
        if not isinstance(first.get(roles.key["action"]), dict):
            return None
        outcomes = roles.keys_of("reward", *END_FLAGS)
        sample = [self._step(each) or {} for each in node[:_SAMPLE]]
        values = [step.get(key) for step in sample for key in outcomes]
        if not values or not all(map(_is_single, values)):
            return None
        if not (self.recipe.read.multi_agent or any(map(names_in, values))):
            return None
        steps = [step for step in map(self._step, node) if step is not None]
        if len(steps) < len(node):
            return None
        last = steps[-1]
        only_observes = not any(names_in(last.get(key)) for key in (roles.key["action"], *outcomes))
        columns: dict[str, Tree] = {}
        for key in dict.fromkeys(chain.from_iterable(steps)):
            is_shorter = only_observes and (last.get(key) is None or _is_empty(last[key]))
            rows = steps[:-1] if is_shorter else steps
            if any(isinstance(row.get(key), dict) for row in rows):
                columns[key] = [{} if row.get(key) is None else row[key] for row in rows]
            else:
                columns |= by_key([{key: row[key]} if key in row else {} for row in rows])
        return columns

    def _step(self, element: Tree) -> dict[str, Tree] | None:
        step = unbox(element)
        if not isinstance(step, dict):
            return None
        if names_steps(step, self.recipe):
            return {as_text(key): value for key, value in step.items()}
        dicts = {name: own for name, own in step.items() if isinstance(own, dict) and own}
        keys = {key for own in dicts.values() if names_steps(own, self.recipe) for key in own}
        # One that has just joined has only some of the keys.
        agents = {name: own for name, own in dicts.items() if own.keys() <= keys}
        return self._roles_first(step, agents) if agents else None

    def _with_named_positions(self, node: Tree) -> Tree:
        """A list of steps or episodes, with dicts in place of any tuples of the agents' dicts."""
        first = unbox(node[0])
        is_nested = isinstance(first, list | tuple) and first and self._is_agents_tuple(first[0])
        if not (is_nested or self._is_agents_tuple(first)):
            return node
        episodes = list(map(unbox, node)) if is_nested else [node]
        if not all(isinstance(episode, list | tuple) for episode in episodes):
            return node
        steps = list(map(unbox, chain.from_iterable(episodes)))
        if not all(isinstance(s, list | tuple) and len(s) == len(steps[0]) for s in steps):
            return node
        if not named_keys(self.recipe.roles):
            try:
                self.order = _order_of(steps, "episodes" if is_nested else "steps", self._findings)
            except SourceError:
                if all(isinstance(item, dict) for item in steps[0]):
                    raise
                return node  # They may be the tuples of one agent.
            self.recipe = self.recipe.changed("roles", **self.order)
        named = [
            [{f"item_{i}": item for i, item in enumerate(unbox(step))} for step in episode]
            for episode in episodes
        ]
        return named if is_nested else named[0]

    def _is_agents_tuple(self, step: Tree) -> bool:
        """Whether three of its items are dicts with a name in common, and none is a step."""
        if not isinstance(step, list | tuple) or not step or len(step) > _SAMPLE:
            return False
        dicts = [item for item in step if isinstance(item, dict) and item]
        if len(dicts) < 3 or any(names_steps(item, self.recipe) for item in dicts):
            return False
        shared = max(Counter(chain.from_iterable(dicts)).values()) >= 3
        numbers = (not isinstance(v, dict) and _is_single(v) for d in dicts for v in d.values())
        return shared and any(numbers) and not self._roles(self._step(dicts[0]) or ())


def _order_of(steps: list[Any], layout: str, findings: Findings) -> dict[str, int]:
    """The position of each role, as the tuples of the first agent that confirms one show it.

    An agent that stands still, as a speaker does, confirms none.
    """
    dicts = (item for step in steps[:_SAMPLE] for item in step if isinstance(item, dict))
    counts = Counter(key for item in dicts for key in item if key != ALL)
    refusals = []
    for name, _ in counts.most_common(_MOST_AGENTS_TRIED):
        try:
            return infer_order(_tuples_of(name, steps), layout, findings)
        except SourceError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _tuples_of(agent: Any, steps: list[Any]) -> list[tuple[Tree, ...]]:
    """One agent's values, in the steps that have all of them."""
    places = [[isinstance(item, dict) and agent in item for item in step] for step in steps]
    most = max(places, key=sum)
    return [
        tuple(item[agent] if named else item for item, named in zip(step, most, strict=True))
        for step, own in zip(steps, places, strict=True)
        if own == most
    ]


def _by_step(node: dict[Any, Tree]) -> Tree:
    """Tuples of dicts, if each agent has a list of tuples and all are alike. Otherwise the node."""
    if len(node) < 2 or not all(_AGENT.fullmatch(as_text(name)) for name in node):
        return node
    lists = list(map(unbox, node.values()))
    if not all(isinstance(own, list) and own and all(map(is_step, own)) for own in lists):
        return node
    if len({(len(own), len(step)) for own in lists for step in own}) > 1:
        return node
    return [
        tuple(dict(zip(node, values, strict=True)) for values in zip(*step, strict=True))
        for step in zip(*lists, strict=True)
    ]


def _nested(node: dict[Any, Tree]) -> dict[Any, Tree]:
    """The node with a group for keys such as `obs/agent_0`, as an NPZ has to spell them."""
    parts = [re.split("[./]", key, maxsplit=1) if isinstance(key, str) else [key] for key in node]
    nested: dict[Any, Tree] = {}
    for (head, *rest), (key, value) in zip(parts, node.items(), strict=True):
        if rest and head not in node:
            nested.setdefault(head, {})[rest[0]] = value
        else:
            nested[key] = value
    return {key: value if key in node else _nested(value) for key, value in nested.items()}


def _is_single(value: Tree) -> bool:
    """Whether a value is one number, or a dict of such."""
    if isinstance(value, dict):
        return all(not isinstance(each, dict) and _is_single(each) for each in value.values())
    if isinstance(value, list | tuple):
        return len(value) == 1 and not isinstance(value[0], dict | list | tuple)
    return not isinstance(value, ARRAYS) or value.shape in ((), (1,))


def _is_empty(value: Tree) -> bool:
    return isinstance(value, dict) and all(each is None for each in value.values())


def _in_order(names: Iterable[str]) -> list[str]:
    """The log's order, but for numbers, which ascend whoever joined first."""
    kinds: dict[str, set[str]] = {}
    for name in names:
        kinds.setdefault(name.rstrip("0123456789"), set()).add(name)
    return [name for kind in kinds.values() for name in sorted(kind, key=natural_key)]
