"""Break It Down (Lepori, Serre and Pavlick, 2023): do subnetworks compute a rule's subroutines?"""
