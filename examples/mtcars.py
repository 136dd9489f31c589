"""Engine shape from fuel economy: a logistic regression under wide Laplace priors."""

from pathlib import Path

import posterity as po

mtcars = po.read_table(Path(__file__).parent.parent / "data" / "mtcars.csv")
priors = {"coefficients": po.Laplace(0, 100)}
fit = po.fit(po.model("vs ~ mpg", mtcars, family="bernoulli", priors=priors), seed=1)
print(fit)

print("\nThe probability of a straight engine at 15, 20 and 25 miles per gallon:")
print(fit.predict({"mpg": [15, 20, 25]}, kind="mean"))
draws = fit.draws()
print(f"\nEven odds fall at {(-draws['Intercept'] / draws['mpg']).median():.1f} miles per gallon.")
po.report(fit, "mtcars.html")
