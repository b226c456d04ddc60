"""Run the kernels on arguments that are sharded over four devices, in a process that has them."""

import chex
import jax
import numpy as np

from jreg import kernels
from tests.kernels.inputs import FOLDS, MASKS, arrays

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    mesh = jax.make_mesh((4,), ("items",), (jax.sharding.AxisType.Explicit,))
    items, (X, y) = jax.NamedSharding(mesh, jax.P("items")), arrays()

    fits = kernels.fit_subsets(X, y, jax.device_put(MASKS, items))
    assert fits.rss.sharding.spec == items.spec
    chex.assert_trees_all_close(fits, kernels.fit_subsets(X, y, MASKS), rtol=1e-9, atol=1e-12)

    def errors(folds):
        return kernels.cv_subsets(X, y, MASKS, folds).cv, kernels.fit_degrees(
            X[:, 0], y, 2, folds, 3
        ).cv

    labels = np.random.default_rng(0).permuted(np.tile(FOLDS, (4, 1)), axis=1)
    expected = tuple(map(np.stack, zip(*map(errors, labels), strict=True)))
    mapped = jax.shard_map(jax.vmap(errors), mesh=mesh, in_specs=items.spec, out_specs=items.spec)
    chex.assert_trees_all_close(jax.jit(mapped)(jax.device_put(labels, items)), expected, rtol=1e-9)

    responses = jax.device_put(y + labels, items)
    rss = jax.jit(jax.vmap(lambda y: kernels.least_squares(X, y).rss))(responses)
    np.testing.assert_allclose(rss, [kernels.least_squares(X, each).rss for each in y + labels])
