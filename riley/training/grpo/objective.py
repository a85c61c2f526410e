"""GRPO's loss, for each token of the replies, end to end."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class TokenLosses:
    loss_T: Tensor
    kl_T: Tensor
    clipped_T: Tensor


def token_losses(
    policy_T: Tensor, old_T: Tensor, reference_T: Tensor, advantages_T: Tensor, epsilon: float, beta: float
) -> TokenLosses:
    """From log-probabilities under the policy, the policy at the time of the rollout, and the frozen SFT module."""
    ratio_T = (policy_T - old_T).exp()
    plain_T, bounded_T = ratio_T * advantages_T, ratio_T.clamp(1 - epsilon, 1 + epsilon) * advantages_T
    # DeepSeekMath's estimator. Weighted by the ratio, its gradient is that of the KL itself.
    gap_T = reference_T - policy_T
    kl_T = (gap_T.exp() - gap_T - 1) * ratio_T
    return TokenLosses(beta * kl_T - plain_T.minimum(bounded_T), kl_T.detach(), bounded_T < plain_T)
