"""A plain pre-norm causal transformer, for the studies that train one."""

from collections.abc import Callable

from torch import Tensor, nn

Activation = Callable[[Tensor], Tensor]


class Decoder(nn.Module):
    """From token ids to logits at each position. The feed-forward width is four times `width`.

    Each position attends to itself and to all before it, unless the mask `visible` is given.
    """

    def __init__(
        self,
        *,
        vocabulary: int,
        outputs: int,
        context: int,
        layers: int,
        width: int,
        heads: int,
        activation: Activation = nn.functional.relu,
        initial_scale: float = 0.02,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads, activation) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.readout = nn.Linear(width, outputs)
        for module in self.modules():
            if isinstance(module, (nn.Linear, nn.Embedding)):
                nn.init.normal_(module.weight, std=initial_scale)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, ids: Tensor, visible: Tensor | None = None) -> Tensor:
        hidden = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        for block in self.blocks:
            hidden = block(hidden, visible)
        return self.readout(self.norm(hidden))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, activation: Activation) -> None:
        super().__init__()
        self.heads, self.activation = heads, activation
        self.attention_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, hidden: Tensor, visible: Tensor | None = None) -> Tensor:
        normed = self.attention_norm(hidden)
        query, key, value = (
            projection(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        attended = nn.functional.scaled_dot_product_attention(
            query, key, value, visible, is_causal=visible is None
        )
        hidden = hidden + self.output(attended.transpose(1, 2).flatten(2))
        return hidden + self.down(self.activation(self.up(self.mlp_norm(hidden))))
