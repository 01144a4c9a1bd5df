"""Full-size Keras models, checked and raced in each of the forms that Tensmith reads."""
