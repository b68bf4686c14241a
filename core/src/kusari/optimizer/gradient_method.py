"""Optimizers that give each parameter an update rule."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

from kusari.autograd.readers import before_writing
from kusari.kernels.dispatch import kernels_of
from kusari.optimizer.base import Optimizer
from kusari.optimizer.hook_list import UpdateHook
from kusari.optimizer.hyperparameter import Hyperparameter, HyperparameterRoot
from kusari.optimizer.kernel_rule import step_all
from kusari.optimizer.loss_scale import true_gradients
from kusari.optimizer.settings import is_built_in, refuse_idle
from kusari.optimizer.update_rule import UpdateRule
from kusari.protocols.link import Link
from kusari.protocols.parameter import Parameter
from kusari.protocols.serializer import AbstractSerializer, Deserializer
from kusari.runtime.configuration import this_thread

#: All that are set up, by ``id``.
_optimizers: weakref.WeakValueDictionary[int, GradientMethod] = weakref.WeakValueDictionary()
_clock = itertools.count(1)
_FIRST_STEPS = 3


class GradientMethod(Optimizer):
    """An optimizer that needs first derivatives only. A subclass supplies the rule.

    Of several optimizers of one parameter, each has a rule and a state of its own. The parameter's
    ``update_rule`` is that of the last one to be set up or to step.

    Attributes:
        hyperparam: The parent of every rule's hyperparameters.
    """

    _use_cleargrads = True
    _use_fp32_update = False
    _members: Sequence[Parameter] = ()  # its parameters, when it last looked
    _adopted: Sequence[Parameter] = ()  # those of them that came after ``setup``
    _stepped_at = 0
    _displaced: Sequence[tuple[Parameter, Any]] = ()  # its rules that others' have replaced
    _shards: Any = None  # what steps and serializes for it, if its state is spread over ranks

    def __init__(self) -> None:
        super().__init__()
        self.hyperparam = Hyperparameter()

    def __setattr__(self, name: str, value: Any) -> None:
        own = name[0] == "_" or name == "hyperparam" or hasattr(type(self), name)
        if not own and is_built_in(self):
            refuse_idle(type(self).__name__, name, self.hyperparam.get_dict())
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _stepped_at=0)
        _optimizers[id(self)] = self

    def create_update_rule(self) -> UpdateRule:
        """Make the rule for one parameter."""
        raise NotImplementedError

    def setup(self, link: Link) -> Self:
        super().setup(link)
        if is_built_in(self):
            self.hyperparam.__class__ = HyperparameterRoot
        self._members, self._adopted, self._displaced = self._params(), (), ()
        self._install([(param, self._new_rule(param)) for param in self._members])
        return self

    def _new_rule(self, param: Parameter) -> UpdateRule:
        rule = param._given_rule = self.create_update_rule()
        if self._use_fp32_update:
            rule.use_fp32_update()
        return rule

    def _others(self) -> list[GradientMethod]:
        return [each for each in list(_optimizers.values()) if each is not self]

    def _install(self, rules: Sequence[tuple[Parameter, Any]]) -> None:
        """Give parameters these rules. Other optimizers keep theirs, and a frozen one stays so."""
        _optimizers[id(self)] = self
        taken = {id(param) for param, _ in rules if param.update_rule is not None}
        for other in self._others() if taken else ():
            lost = taken - {id(param) for param, _ in other._displaced}
            pairs = [(param, param.update_rule) for param in other._members if id(param) in lost]
            other._displaced = [*other._displaced, *pairs]
        for param, rule in rules:
            old, param.update_rule = param.update_rule, rule
            frozen = param._updates_disabled if old is None else not old.enabled
            if rule is not None and (frozen or rules is self._displaced):
                rule.enabled, param._updates_disabled = not frozen, False

    def _claim_rules(self, params: list[Parameter] | None = None) -> None:
        if self._displaced or id(self) not in _optimizers:
            self._install(self._displaced)
            self._displaced = ()
        self._adopt(self._params() if params is None else params)

    def _rule_finder(self) -> Callable[[Parameter], Any]:
        self._adopt(self._params())
        displaced = {id(param): rule for param, rule in self._displaced}
        return lambda param: displaced.get(id(param), param.update_rule)

    def _may_lack_state(self, param: Parameter) -> bool:
        return any(each is param for each in (*self._adopted, *(p for p, _ in self._displaced)))

    def _adopt(self, params: list[Parameter]) -> None:
        if len(params) != len(self._members) or not all(map(operator.is_, params, self._members)):
            self._refuse_strangers()
            known, late = set(map(id, self._members)), set(map(id, self._adopted))
            new = [param for param in params if id(param) not in known and self._may_adopt(param)]
            self._members = params
            self._adopted = [*(each for each in params if id(each) in late), *new]
            self._install([(param, self._new_rule(param)) for param in new])

    def _refuse_strangers(self) -> None:
        for path, param in self.target.namedparams():
            if not hasattr(param, "update_rule"):
                raise TypeError(
                    f"update: the parameter {path} was replaced by a {type(param).__name__}, as "
                    "by `link.W *= 2`; to change its values, write into its .array"
                )

    def _may_adopt(self, param: Parameter) -> bool:
        """For a parameter that came after ``setup``: unless the user chose its rule, or none."""
        rule = param.update_rule
        if rule is None:
            return "update_rule" not in vars(param)
        return rule is param._given_rule and rule.hyperparam.parent is not self.hyperparam

    def _is_shared(self) -> bool:
        """Whether a graph may hold parameters that another optimizer has not stepped since.

        That cannot be seen of parameters that both have, or that no function keeps, such as an
        embedding's. Then it is enough that the two take turns.
        """
        own = set(map(id, self._members))
        for other in self._others():
            theirs = [param._readers for param in other._members if id(param) not in own]
            if any(readers.any_alive() for readers in theirs):
                return True
            unseen = len(theirs) < len(other._members) or not any(each.steps for each in theirs)
            in_turn = self.t < _FIRST_STEPS or other._stepped_at > self._stepped_at
            if other._members and unseen and in_turn:
                return True
        return False

    def _note_step(self) -> None:
        vars(self)["_stepped_at"] = next(_clock)

    def use_cleargrads(self, use: bool = True) -> None:
        """Choose between ``cleargrads`` and ``zerograds`` for ``update(lossfun)``."""
        self._use_cleargrads = use

    def use_fp32_update(self, flag: bool = True) -> None:
        """Update float32 master copies of float16 parameters, so that small steps add up."""
        self._use_fp32_update = flag
        if self.target is not None:
            self._claim_rules()
        for param in () if self.target is None else self._params():
            if param.update_rule is not None:
                param.update_rule.use_fp32_update(flag)

    def reallocate_cleared_grads(self) -> None:
        """Give zeros to the parameters that no gradient reached."""
        _fill_missing_grads(self._params())

    def serialize(self, serializer: AbstractSerializer) -> None:
        keys = serializer.stored_keys() if isinstance(serializer, Deserializer) else ()
        if self._shards is None and "_owners" in keys:
            raise ValueError(
                f"{type(self).__name__}: the file has one rank's share of the state, and loads "
                "only with shard_state=True"
            )
        if self._shards is None or self.target is None:
            return super().serialize(serializer)
        return self._shards.serialize(serializer, super().serialize)

    def call_hook(self, hook: UpdateHook) -> None:
        super().call_hook(hook)
        self.reallocate_cleared_grads()  # the hook may have cleared some

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        self._require_setup("update")
        if lossfun is not None and (stand_by := this_thread.stand_by) and stand_by.takes(self):
            return stand_by.update(self, lossfun, args, kwds)
        if lossfun is not None:
            loss = lossfun(*args, **kwds)
            if self._use_cleargrads:
                self.target.cleargrads()
            else:
                self.target.zerograds()
            loss.backward(loss_scale=self._scale_for(loss))
            del loss
        if (recorder := this_thread.recorder) is not None and recorder.is_running:
            return recorder.step(self, self._step)
        return self._step()

    def _step(self) -> None:
        """All that follows the backward pass."""
        params = self._params()
        if not params:
            raise RuntimeError(
                f"update: {type(self.target).__name__} has no parameters; were its links and "
                "parameters assigned inside init_scope?"
            )
        self._claim_rules(params)
        complete_grads(params)
        # Beside float32 master copies, Kusari's hooks leave their results in float32 too.
        hooks = (type(hook).__module__ for _, hook in self._hooks.values())
        widens = self._use_fp32_update and set(hooks) == {"kusari.optimizer_hooks"}
        try:
            self._updating = params
            self.check_nan_in_grads()
            read = [param for param in params if param._readers]
            before_writing(self._trained_params(read), self._is_shared)
            self._note_step()
            with true_gradients(params, widens):
                self.call_hooks("pre")
                self.t += 1
                if self.is_safe_to_update():
                    (step_all if self._shards is None else self._shards.step)(params)
                self.call_hooks("post")
        finally:
            self._updating = None
        self.update_loss_scale()


def complete_grads(params: list[Parameter]) -> None:
    """Have each parameter hold a gradient, and one of its own."""
    if len({id(param._grad) for param in params} - {id(None)}) < len(params):
        _fill_missing_grads(params)
        _separate_grads(params)


def _fill_missing_grads(params: list[Parameter]) -> None:
    for param in params:
        if param._grad is None and param._requires_grad and param._array is not None:
            param._fill_grad(0)


def _separate_grads(params: list[Parameter]) -> None:
    """Copy a gradient that was assigned to several parameters, as hooks write in place."""
    seen = set()
    for param in params:
        grad = param._grad
        if id(grad) in seen and grad is not None:
            param._grad = kernels_of(param._device).copy(param.grad)
        seen.add(id(grad))
